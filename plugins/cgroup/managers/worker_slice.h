// The systemd slice that holds the scopes of a node's workers.
#pragma once

#include <chrono>
#include <mutex>

#include "managers/manager.h"

namespace rayenv::cgroup {

// Without this slice, the scopes' siblings would be slices such as system.slice, whose weights
// rayenv must not change. With one slice around the scopes, the weight of that slice decides how
// the workers and the rest of the node share the CPUs.
//
// systemd starts the slice with its first scope, but never stops it. Methods may run concurrently.
class WorkerSlices {
 public:
  // Calls `start_scope`, and keeps the slice from being stopped meanwhile.
  Status start_in(const std::string& slice, const std::function<Status()>& start_scope);
  // Stops the slice if no worker is left in it. `folders` are its folders in every hierarchy.
  Status stop_if_empty(const Strings& folders, const Pause& pause);
  // Applies the workers' shares to the slice. `slice` is the slice's cgroup.
  void set_shares(const Hierarchy& hierarchy, const fs::path& slice, const Shares& shares);

 private:
  Amount quota_beside(const fs::path& node_folder, const Shares& shares);

  std::mutex mutex_;  // Guards starting_, and is held while a slice stops.
  std::multiset<std::string> starting_;

  std::mutex sample_mutex_;  // Guards the two members below.
  std::chrono::steady_clock::time_point sampled_;
  size_t node_runnable_threads_ = 0;
};

}  // namespace rayenv::cgroup
