#include "agent/store/dotenv.h"

namespace rayenv::agent {
namespace {

fs::path dotenv_above(fs::path folder) {
  std::error_code ignored;
  while (folder.is_absolute() && folder.has_relative_path()) {
    folder = folder.parent_path();
    if (fs::is_regular_file(folder / kDotenv, ignored)) return folder / kDotenv;
  }
  return {};
}

}  // namespace

void redirect_dotenv_search(const fs::path& key_folder, const fs::path& resources_dir) {
  const auto own = key_folder / kDotenv;
  const auto wanted = dotenv_above(resources_dir);
  const bool differs = wanted != dotenv_above(key_folder);
  std::error_code ignored;
  if (!differs || fs::read_symlink(own, ignored) != wanted) fs::remove(own, ignored);
  if (!differs) return;
  if (!wanted.empty()) return fs::create_symlink(wanted, own, ignored);
  const UniqueFd empty(::open(own.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

}  // namespace rayenv::agent
