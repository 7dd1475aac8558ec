// The limits that already apply to the node, which its workers must stay under.
#pragma once

#include <functional>

#include "kernel/hierarchy.h"

namespace rayenv::cgroup {

struct NodeLimits {
  struct Boundary {
    fs::path cgroup;
    std::string cause;  // The text that follows "because" in an error.
  };

  // `is_default` returns whether a pids.max is systemd's default rather than a chosen limit.
  static NodeLimits find(const Hierarchy& hierarchy,
                         const std::function<bool(uint64_t)>& is_default);

  std::vector<Boundary> boundaries;  // Cgroups that no worker may leave.
  Amount default_pids;  // The pids.max of the node's unit, if that is systemd's default.
};

}  // namespace rayenv::cgroup
