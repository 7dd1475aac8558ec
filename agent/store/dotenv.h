// python-dotenv and its like search upward from the calling package for a file named .env. From the
// store, that search can end at another file than it does from Ray's own installs, such as ~/.env.
#pragma once

#include "agent/base/folders.h"

namespace rayenv::agent {

inline constexpr const char* kDotenv = ".env";

// Where the two searches differ, gives `key_folder` a .env: a link to the file that the search from
// `resources_dir` finds, or an empty file if that search finds none.
void redirect_dotenv_search(const fs::path& key_folder, const fs::path& resources_dir);

}  // namespace rayenv::agent
