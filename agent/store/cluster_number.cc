// Implements Store::cluster_number. Each number has a file that names the last cluster to take it.
#include "agent/base/folders.h"
#include "agent/store/store.h"

namespace rayenv::agent {

Result<size_t> Store::cluster_number(const std::string& cluster) {
  const std::lock_guard guard(number_mutex_);
  if (number_hold_) return number_;
  if (stop_.stop_requested()) return Status(RAYENV_CANCELLED, "the node is stopping");
  RAYENV_TRY(make_private_folder(root_));
  const auto exclusive_lock =
      FileLock::take(root_ / "clusters.lock", FileLock::Kind::kExclusive, stop_.get_token());
  RAYENV_TRY(exclusive_lock.status());
  const auto file = [&] { return root_ / ("cluster-" + std::to_string(number_)); };
  Result<std::string> owner = std::string();
  for (number_ = 0; (owner = read_file(file())).ok() && *owner != cluster;) ++number_;
  if (!owner.ok()) {
    for (number_ = 0; read_file(file()).ok() && !FileLock::take_if_unused(file());) ++number_;
    RAYENV_TRY(replace_file(file(), cluster));
  }
  RAYENV_ASSIGN(held, hold(file(), std::nullopt));
  number_hold_ = held;
  return number_;
}

}  // namespace rayenv::agent
