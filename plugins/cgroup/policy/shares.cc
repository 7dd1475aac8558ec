#include "policy/shares.h"

#include <cmath>

namespace rayenv::cgroup {

Shares ShareTable::update(const std::string& worker_id, const Claim& claim) {
  const std::lock_guard lock(mutex_);
  claims_[worker_id] = claim;
  Shares shares;
  double busy_cpus = 0;
  uint64_t largest_weight = 0;
  for (const auto& [id, each] : claims_) {
    if (each.is_busy) {
      busy_cpus += each.granted_cpus;
      shares.workers_cpu_weight += each.cpu_weight;
    }
    largest_weight = std::max(largest_weight, each.cpu_weight);
    shares.workers_memory_low += std::min(each.memory_low, INT64_MAX - shares.workers_memory_low);
    shares.workers_io_weight = std::max(shares.workers_io_weight, each.io_weight);
  }
  // While all workers are idle, any one of them can wake with its full weight.
  if (shares.workers_cpu_weight == 0) shares.workers_cpu_weight = largest_weight;
  // What Ray reserves for its own processes under --enable-resource-isolation (2.61).
  const double rays_own_cpus = std::clamp(node_cpus_ * 0.05, 1.0, 3.0);
  shares.node_cpu_weight = static_cast<uint64_t>(
      std::round(std::max(node_cpus_ - busy_cpus, rays_own_cpus) * kDefaultWeight));
  return shares;
}

void ShareTable::remove(const std::string& worker_id) {
  const std::lock_guard lock(mutex_);
  claims_.erase(worker_id);
}

uint64_t weight_of_cpus(double cpus) {
  return static_cast<uint64_t>(
      std::clamp<double>(std::round(cpus * kDefaultWeight), 1, kMaxWeight));
}

}  // namespace rayenv::cgroup
