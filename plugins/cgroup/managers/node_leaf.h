// Keeps the node's own processes in one cgroup beside the workers', so that they have one weight.
#pragma once

#include <mutex>

#include "kernel/hierarchy.h"
#include "kernel/node_processes.h"

namespace rayenv::cgroup {

// For the cgroups that may hold both processes and children: any on v1, and the root on v2.
// Elsewhere on v2, Controllers has made the same leaf, for good. Methods may run concurrently.
class NodeLeaf {
 public:
  explicit NodeLeaf(NodeProcesses node) : node_(std::move(node)) {}

  // If the node's processes are directly in `parent`, moves them to kNodeLeaf below it. Call this
  // after making a worker's folder in `parent`, and before moving the worker there.
  void fill(const Hierarchy& hierarchy, const fs::path& parent);
  // Undoes `fill` if no worker's folder is left beside the leaf.
  void remove_if_alone(const fs::path& parent_folder);

 private:
  const NodeProcesses node_;
  std::mutex mutex_;  // One move at a time.
};

}  // namespace rayenv::cgroup
