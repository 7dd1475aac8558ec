// Decides which task workers hold too much memory to be given another task.
#pragma once

#include <map>
#include <mutex>

#include "kernel/limits.h"

namespace rayenv::cgroup {

// A cap this close to what a worker holds would kill it before its task began.
inline constexpr uint64_t kHeadroomBytes = 4 * kMebibyte;

// Ray shows a worker its next grant only with the task, and a worker that exits then costs the
// task a try. So the choice is made when the task before ends, with the next grant unknown.
//
// A worker that has grown is replaced. But where all of a kind grow, as when each task imports a
// large library, that would cost a start for every task. So after a few, a worker is kept while it
// would fit the lowest cap that its kind has had.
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

  History& history_of(const std::string& kind);  // Needs mutex_.

  std::mutex mutex_;  // Guards kinds_.
  std::map<std::string, History> kinds_;
};

}  // namespace rayenv::cgroup
