// Fingerprints: hashes that depend on the content of a file or folder, and not on its location.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::shared {

std::string hash_text(std::string_view text);

// Returns "" if the file cannot be read.
std::string file_fingerprint(const fs::path& file);
// Hashes a source tree, without the files that building or running it leaves there.
std::string project_fingerprint(const fs::path& folder);
// Hashes the packages and index pages in `folder`, down to `depth` levels. Returns "" if there are
// too many to read at each setup, as in a mirror.
std::string repository_fingerprint(const fs::path& folder, int depth);
// Hashes only the packages whose file names start with one of `prefixes`, each "NAME-" or
// "NAME-VERSION". `repository` is a folder or a single page of links.
std::string packages_fingerprint(const fs::path& repository, int depth, const Strings& prefixes);
// Hashes the paths, sizes and times of a virtualenv's installed files, without bytecode.
std::string virtualenv_stamp(const fs::path& root);

}  // namespace rayenv::shared
