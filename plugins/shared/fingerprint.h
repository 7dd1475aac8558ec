// Short texts that change when a file's or a folder's content does, wherever it is.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::shared {

std::string hash_text(std::string_view text);

// "" if it cannot be read.
std::string file_fingerprint(const fs::path& file);
// Of a project's sources, without what building or running it leaves there.
std::string project_fingerprint(const fs::path& folder);
// Of the packages and pages in a folder and `depth` levels below. "" if there are more than can be
// read for each setup, as in a mirror.
std::string repository_fingerprint(const fs::path& folder, int depth);

}  // namespace rayenv::shared
