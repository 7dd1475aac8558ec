// Divides the node between the workers that have a cgroup and the rest of the node.
#pragma once

#include <map>
#include <mutex>

#include "kernel/limits.h"

namespace rayenv::cgroup {

// One worker's contribution to the shares.
struct Claim {
  double granted_cpus = 0;
  uint64_t cpu_weight = kDefaultWeight;
  uint64_t memory_low = 0;
  uint64_t io_weight = kDefaultWeight;
  bool is_busy = true;
};

// CPU weights use the workers' scale, where one CPU is kDefaultWeight, and may exceed kMaxWeight.
struct Shares {
  uint64_t workers_cpu_weight = 0;  // The total for the workers that have a cgroup.
  uint64_t node_cpu_weight = 0;     // For Ray's own processes and the workers with no cgroup.
  uint64_t workers_memory_low = 0;
  uint64_t workers_io_weight = 0;
};

// The kernel compares a cgroup's weight with the weights of its siblings. Ray's own processes and
// all workers with no cgroup are in one sibling, whose weight therefore has to match their CPUs.
// Those workers report no grants, so the sibling gets every CPU that no busy worker in this table
// holds. Idle workers are left out because Ray does not tell a worker that its lease has ended.
// Methods may run concurrently.
class ShareTable {
 public:
  // `node_cpus` is the node's CPU resource in Ray.
  explicit ShareTable(double node_cpus) : node_cpus_(node_cpus) {}

  // Adds or replaces the worker's claim, and returns the new shares.
  Shares update(const std::string& worker_id, const Claim& claim);
  void remove(const std::string& worker_id);

 private:
  const double node_cpus_;
  std::mutex mutex_;  // Guards claims_.
  std::map<std::string, Claim> claims_;
};

// Returns the weight for an amount of CPUs, clamped to the kernel's range.
uint64_t weight_of_cpus(double cpus);

}  // namespace rayenv::cgroup
