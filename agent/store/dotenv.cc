#include "agent/store/dotenv.h"

namespace rayenv::agent {

void stop_dotenv_search(const fs::path& store, const fs::path& resources_dir) {
  std::error_code ignored;
  bool must_hide = false;
  fs::path shared;  // The nearest that is above both.
  for (auto folder = store; shared.empty() && folder.has_relative_path();) {
    folder = folder.parent_path();
    if (!fs::is_regular_file(folder / ".env", ignored)) continue;
    const bool is_above_ray = resources_dir.native().starts_with((folder / "").native());
    if (is_above_ray) shared = folder / ".env";
    must_hide = must_hide || !is_above_ray;
  }
  if (must_hide && shared.empty()) return (void)replace_file(store / ".env", "");
  fs::remove(store / ".env", ignored);
  if (must_hide) fs::create_symlink(shared, store / ".env", ignored);
}

}  // namespace rayenv::agent
