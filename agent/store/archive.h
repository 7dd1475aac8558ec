// Unpacks zip and tar archives.
#pragma once

#include <rayenv/files.hpp>
#include <stop_token>
#include <variant>

namespace rayenv::agent {

// A file, or the archive's bytes.
using ArchiveSource = std::variant<fs::path, std::string_view>;

struct ArchiveLimits {
  uint64_t members = 2'000'000;
  uint64_t unpacked_bytes = uint64_t{128} << 30;
  // Above ratio_from_bytes, it may unpack to at most `ratio` times its own size.
  uint64_t ratio = 200;
  uint64_t ratio_from_bytes = uint64_t{1} << 30;
};

// Fills the empty `folder`, keeping file modes and links. A member or link that leads out of the
// folder is an error. With `strip_top`, a lone top-level folder becomes the root, and the
// __MACOSX folder that macOS adds beside it is dropped.
Status unpack_archive(const ArchiveSource& source, const fs::path& folder, bool strip_top,
                      const std::stop_token& stop, const ArchiveLimits& limits = {});

}  // namespace rayenv::agent
