// Unpacks zip and tar archives.
#pragma once

#include <rayenv/files.hpp>
#include <stop_token>
#include <variant>

namespace rayenv::agent {

// A file, or the archive's bytes.
using ArchiveSource = std::variant<fs::path, std::string_view>;

// Fills the empty `folder`, keeping file modes and links. A member or link that leads out of the
// folder is an error. With `strip_top`, a lone top-level folder becomes the root, and the
// __MACOSX folder that macOS adds beside it is dropped.
Status unpack_archive(const ArchiveSource& source, const fs::path& folder, bool strip_top,
                      const std::stop_token& stop);

}  // namespace rayenv::agent
