// The limits that already bind the node, which its workers must stay under.
#pragma once

#include <functional>

#include "kernel/hierarchy.h"

namespace rayenv::cgroup {

struct NodeLimits {
  struct Fence {
    fs::path cgroup;
    std::string cause;  // Completes "because".
  };

  // `is_default` tells a pids.max that systemd gives every unit from one that somebody chose.
  static NodeLimits find(const Hierarchy& hierarchy,
                         const std::function<bool(uint64_t)>& is_default);

  std::vector<Fence> fences;  // Cgroups that no worker may leave.
  Amount default_pids;        // If the node's own unit has it.
};

}  // namespace rayenv::cgroup
