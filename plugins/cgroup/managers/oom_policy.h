// Finds out whether systemd would stop the node when the kernel kills a worker below its unit.
#pragma once

#include <atomic>

#include "managers/manager.h"

namespace rayenv::cgroup {

// systemd applies a unit's OOMPolicy to a kill in any cgroup below the unit, and the policy of a
// running unit cannot be changed over D-Bus. Methods may run concurrently.
class OomPolicy {
 public:
  // Fails with kWouldStopNode unless every unit that holds the node has OOMPolicy=continue.
  // Only a success is remembered, so a job can be tried again once the unit has been corrected.
  // `pause` is called while waiting for systemd, and ends the wait if the hook is cancelled.
  Status check(const Hierarchy& hierarchy, const Pause& pause);

 private:
  std::atomic<bool> node_survives_ = false;
};

}  // namespace rayenv::cgroup
