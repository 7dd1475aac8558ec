// Folder operations that do not throw.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <rayenv/files.hpp>
#include <vector>

namespace rayenv::agent {

// Makes the folder and its parents, and sets the folder's mode to 0700. Fails if the folder belongs
// to another user.
Status make_private_folder(const fs::path& folder);

// Removes a tree, including read-only folders. Succeeds if the tree does not exist.
Status remove_tree(const fs::path& root);

// Returns the folder's entries, sorted. The list is empty if the folder cannot be read.
std::vector<fs::path> list_folder(const fs::path& folder);

// Visits `root` and then everything under it, without following symlinks.
void walk_tree(const fs::path& root,
               const std::function<void(std::string_view, const struct stat&)>& visit);

// Writes the file atomically: readers see either the old content or the new.
Status replace_file(const fs::path& path, std::string_view data, mode_t mode = 0600);

}  // namespace rayenv::agent
