// python-dotenv and similar libraries search upward from the calling package for a file named .env.
// A search from the store can find a different file, such as ~/.env, than a search from Ray's own
// installs.
#pragma once

#include "agent/base/folders.h"

namespace rayenv::agent {

inline constexpr const char* kDotenv = ".env";

// Makes a search from `key_folder` agree with a search from `resources_dir`. If the two differ,
// creates a .env in `key_folder`: a link to the file that the search from `resources_dir` finds, or
// an empty file if that search finds none.
void redirect_dotenv_search(const fs::path& key_folder, const fs::path& resources_dir);

}  // namespace rayenv::agent
