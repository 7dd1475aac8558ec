// Finds device and network filters on the node's units, for users other than root.
#pragma once

#include <mutex>

#include "managers/manager.h"
#include "managers/node_limits.h"

namespace rayenv::cgroup {

// On cgroup v2 a filter is a BPF program, and only root may list BPF programs. Any user may ask
// systemd for the settings from which systemd builds the programs. Methods may run concurrently.
class UnitFilters {
 public:
  // Returns the units that contain the node, have a filter, and would not contain a worker under
  // the user manager. systemd is asked once for each unit, and again if `refresh` is set.
  std::vector<NodeLimits::Boundary> find(const Hierarchy& hierarchy, bool refresh,
                                         const Pause& pause);

 private:
  std::mutex mutex_;                        // Guards has_filter_.
  std::map<std::string, bool> has_filter_;  // By unit name.
};

}  // namespace rayenv::cgroup
