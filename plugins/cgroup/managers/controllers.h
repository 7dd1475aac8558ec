// Switches on v2 controllers for the children of the node's cgroup.
#pragma once

#include <mutex>

#include "kernel/hierarchy.h"
#include "kernel/node_processes.h"

namespace rayenv::cgroup {

class Controllers {
 public:
  Controllers(NodeProcesses node, bool move_others)
      : node_(std::move(node)), move_others_(move_others) {}

  // If `needed`, it also asks the ancestors that lack it. Before the node has started nothing may
  // be changed, so then it only looks for obstacles, and gives false if it would have had to act.
  Result<bool> enable(const Hierarchy& hierarchy, const fs::path& cgroup,
                      const std::string& controller, bool needed);

 private:
  Status check_members(const fs::path& folder) const;
  Status vacate(const fs::path& folder) const;

  const NodeProcesses node_;
  const bool move_others_;
  std::mutex mutex_;  // One change at a time.
};

}  // namespace rayenv::cgroup
