// Device and network filters on the node's units, for a user who cannot see them in the kernel.
#pragma once

#include <mutex>

#include "managers/manager.h"
#include "managers/node_limits.h"

namespace rayenv::cgroup {

// On cgroup v2 a filter is a BPF program, and only root may list those. Any user may ask systemd
// for the settings from which it builds them. Methods may run concurrently.
class UnitFilters {
 public:
  // The units around the node that have a filter, and that a worker under the user manager would
  // leave. systemd is asked once for each unit, and again if `refresh` is set.
  std::vector<NodeLimits::Fence> find(const Hierarchy& hierarchy, bool refresh, const Pause& pause);

 private:
  std::mutex mutex_;                        // Guards has_filter_.
  std::map<std::string, bool> has_filter_;  // By unit name.
};

}  // namespace rayenv::cgroup
