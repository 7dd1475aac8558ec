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
// The same, of only the packages whose file names start with one of `prefixes`: "NAME-" or
// "NAME-VERSION". `repository` may also be one page of links.
std::string packages_fingerprint(const fs::path& repository, int depth, const Strings& prefixes);
// Of the names, sizes and times of a virtualenv's installed files, without bytecode.
std::string virtualenv_stamp(const fs::path& root);

}  // namespace rayenv::shared
