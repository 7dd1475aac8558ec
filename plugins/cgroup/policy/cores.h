// Hands out cores, for use_cpuset.
#pragma once

#include <map>
#include <mutex>

#include "kernel/cpus.h"

namespace rayenv::cgroup {

class Cores {
 public:
  explicit Cores(CpuSet all) : all_(std::move(all)) {}

  // Gives the worker `count` cores in place of those that it has, from `liked` if it can. False if
  // too few are free, and then it has none.
  bool claim(const std::string& worker, size_t count, const CpuSet& liked = {});
  void release(const std::string& worker) { claim(worker, 0); }
  // Its own cores, or else those that nobody owns, or else all.
  CpuSet of(const std::string& worker) const;
  const CpuSet& all() const { return all_; }

 private:
  const CpuSet all_;
  mutable std::mutex mutex_;  // Guards owners_.
  std::map<unsigned, std::string> owners_;
};

}  // namespace rayenv::cgroup
