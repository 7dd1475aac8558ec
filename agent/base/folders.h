// Work on folders that does not throw.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <rayenv/files.hpp>
#include <vector>

namespace rayenv::agent {

// Makes the folder and its parents. The folder itself must end up this user's, with mode 0700.
Status make_private_folder(const fs::path& folder);

// Removes a tree, read-only folders included. One that is not there is a success.
Status remove_tree(const fs::path& root);

// The folder's entries, sorted. None if it cannot be read.
std::vector<fs::path> list_folder(const fs::path& folder);

// Visits `root` and then, without following links, all that is under it.
void walk_tree(const fs::path& root,
               const std::function<void(std::string_view, const struct stat&)>& visit);

// Readers see the old content or the new, never a part.
Status replace_file(const fs::path& path, std::string_view data, mode_t mode = 0600);

}  // namespace rayenv::agent
