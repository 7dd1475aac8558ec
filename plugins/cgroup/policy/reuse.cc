#include "policy/reuse.h"

namespace rayenv::cgroup {

constexpr uint64_t kUsualGrowthBytes = 16 * kMebibyte;
constexpr int kMaxEarlyReplacements = 3;
constexpr size_t kMaxKinds = 4096;

void Reuse::note_cap(const std::string& kind, uint64_t cap_bytes) {
  const std::lock_guard lock(mutex_);
  auto& history = history_of(kind);
  history.lowest_cap = std::min(history.lowest_cap, cap_bytes);
}

bool Reuse::must_replace(const std::string& kind, uint64_t held_bytes, uint64_t fresh_bytes) {
  const std::lock_guard lock(mutex_);
  auto& history = history_of(kind);
  if (held_bytes + kHeadroomBytes > history.lowest_cap) return true;
  if (held_bytes <= fresh_bytes + kUsualGrowthBytes || history.replaced == kMaxEarlyReplacements) {
    return false;
  }
  ++history.replaced;
  return true;
}

Reuse::History& Reuse::history_of(const std::string& kind) {
  // Dropping the history costs only a few extra worker starts.
  if (kinds_.size() >= kMaxKinds && !kinds_.contains(kind)) kinds_.clear();
  return kinds_[kind];
}

}  // namespace rayenv::cgroup
