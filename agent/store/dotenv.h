// Keeps installed packages from finding a .env file above the store.
#pragma once

#include "agent/base/folders.h"

namespace rayenv::agent {

// python-dotenv and its like search upward from the calling package for a file named .env. If that
// would lead from the store to a file that is not above Ray's own installs, as ~/.env is not, the
// store gets a .env that ends the search.
void stop_dotenv_search(const fs::path& store, const fs::path& resources_dir);

}  // namespace rayenv::agent
