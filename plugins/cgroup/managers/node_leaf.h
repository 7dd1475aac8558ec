// Keeps the node's own processes in a cgroup beside the workers' cgroups. The kernel then weighs
// those processes together against each worker, and not thread by thread.
#pragma once

#include <mutex>

#include "kernel/hierarchy.h"
#include "kernel/node_processes.h"

namespace rayenv::cgroup {

// Handles the cgroups that may hold both processes and children: every cgroup on v1, and the root
// on v2. For other v2 cgroups, Controllers creates the same leaf and never removes it. Methods may
// run concurrently.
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
  std::mutex mutex_;  // Serializes moves.
};

}  // namespace rayenv::cgroup
