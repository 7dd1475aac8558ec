// Decides which task workers hold too much memory to be given another task.
#pragma once

#include <map>
#include <mutex>

#include "kernel/limits.h"

namespace rayenv::cgroup {

// A cap within this distance of a worker's memory use would kill the worker before its task began.
inline constexpr uint64_t kHeadroomBytes = 4 * kMebibyte;

// A worker learns its next grant only with the next task, and exiting at that point would cost the
// task a retry. So the decision is made when the previous task ends, with the next grant unknown.
//
// A worker whose memory has grown is replaced. But if all workers of a kind grow, as when each task
// imports a large library, that would cost a start for every task. So after a few replacements, a
// worker is kept as long as it fits under the lowest cap that its kind has had.
class Reuse {
 public:
  // `kind` is equal for the workers that may take each other's tasks.
  void note_cap(const std::string& kind, uint64_t cap_bytes);
  bool must_replace(const std::string& kind, uint64_t held_bytes, uint64_t fresh_bytes);

 private:
  struct History {
    int replaced = 0;
    uint64_t lowest_cap = UINT64_MAX;
  };

  History& history_of(const std::string& kind);  // The caller must hold mutex_.

  std::mutex mutex_;  // Guards kinds_.
  std::map<std::string, History> kinds_;
};

}  // namespace rayenv::cgroup
