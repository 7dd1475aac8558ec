#include "policy/cores.h"

#include <algorithm>
#include <vector>

namespace rayenv::cgroup {

bool Cores::claim(const std::string& worker, size_t count, const CpuSet& preferred) {
  const std::lock_guard lock(mutex_);
  std::erase_if(owners_, [&](const auto& core) { return core.second == worker; });
  // Start at the highest core, since the first core tends to serve the most interrupts.
  std::vector<unsigned> free(all_.rbegin(), all_.rend());
  std::erase_if(free, [&](unsigned core) { return owners_.contains(core); });
  if (free.size() < count) return false;
  std::stable_partition(free.begin(), free.end(),
                        [&](unsigned core) { return preferred.contains(core); });
  for (size_t i = 0; i < count; ++i) owners_[free[i]] = worker;
  return true;
}

CpuSet Cores::of(const std::string& worker) const {
  const std::lock_guard lock(mutex_);
  CpuSet own;
  CpuSet shared = all_;
  for (const auto& [core, owner] : owners_) {
    shared.erase(core);
    if (owner == worker) own.insert(core);
  }
  return !own.empty() ? own : !shared.empty() ? shared : all_;
}

}  // namespace rayenv::cgroup
