// Assigns exclusive cores to workers, for the option use_cpuset.
#pragma once

#include <map>
#include <mutex>

#include "kernel/cpus.h"

namespace rayenv::cgroup {

class Cores {
 public:
  explicit Cores(CpuSet all) : all_(std::move(all)) {}

  // Replaces the worker's cores with `count` cores, taken from `preferred` where possible. Returns
  // false if too few cores are free, and the worker then owns none.
  bool claim(const std::string& worker, size_t count, const CpuSet& preferred = {});
  void release(const std::string& worker) { claim(worker, 0); }
  // Returns the worker's own cores, or else the cores that no worker owns, or else all cores.
  CpuSet of(const std::string& worker) const;
  const CpuSet& all() const { return all_; }

 private:
  const CpuSet all_;
  mutable std::mutex mutex_;  // Guards owners_.
  std::map<unsigned, std::string> owners_;
};

}  // namespace rayenv::cgroup
