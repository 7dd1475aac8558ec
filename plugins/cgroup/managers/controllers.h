// Enables v2 controllers for the children of the node's cgroup.
#pragma once

#include <mutex>

#include "kernel/hierarchy.h"
#include "kernel/node_processes.h"

namespace rayenv::cgroup {

class Controllers {
 public:
  Controllers(NodeProcesses node, bool move_others)
      : node_(std::move(node)), move_others_(move_others) {}

  // Enables the controller for the children of `cgroup` and, if `needed`, in ancestors that lack
  // the controller. Nothing may change before the node has started, so until then this method only
  // checks for obstacles, and returns false if a change would be necessary.
  Result<bool> enable(const Hierarchy& hierarchy, const fs::path& cgroup,
                      const std::string& controller, bool needed);

 private:
  Status check_members(const fs::path& folder) const;
  Status vacate(const fs::path& folder) const;

  const NodeProcesses node_;
  const bool move_others_;
  std::mutex mutex_;  // Serializes changes.
};

}  // namespace rayenv::cgroup
