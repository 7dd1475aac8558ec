// Divides the node between the workers that have a cgroup and the rest of the node.
#pragma once

#include <map>
#include <mutex>

#include "kernel/limits.h"

namespace rayenv::cgroup {

// What one worker with a cgroup counts for.
struct Claim {
  double granted_cpus = 0;
  uint64_t cpu_weight = kUsualWeight;
  uint64_t memory_low = 0;
  uint64_t io_weight = kUsualWeight;
  bool is_busy = true;
};

// CPU weights are on the workers' scale, where one CPU is kUsualWeight, and may pass kMostWeight.
struct Shares {
  uint64_t workers_cpu_weight = 0;  // Of all workers that have a cgroup, together.
  uint64_t node_cpu_weight = 0;     // Of Ray's own processes and the workers with no cgroup.
  uint64_t workers_memory_low = 0;
  uint64_t workers_io_weight = 0;
};

// The kernel compares a cgroup's weight with those of its siblings. Ray's own processes and all
// workers with no cgroup are in one sibling, which therefore has to weigh as much as their CPUs.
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

// The weight that an amount of CPUs is worth, within the kernel's range.
uint64_t weight_of_cpus(double cpus);

}  // namespace rayenv::cgroup
