// What a worker's child processes, such as the driver of `ray job submit`, put in the object store.
#pragma once

#include "managers/manager.h"

namespace rayenv::cgroup {

// Tells the worker's children where the folder below is.
inline constexpr const char* kPutReportsVariable = "RAYENV_PUT_REPORTS";

struct Puts {
  uint64_t pending_bytes = 0;
  uint64_t total_bytes = 0;
};

// A folder that python/rayenv/_worker/child_puts.py and the plugin share:
//   limits      The files that cap the worker's memory, one on each line, in the order to raise.
//   PID-TOKEN   "PENDING TOTAL", in bytes, for one child.
// Before a child writes to the object store it locks `limits`, updates its own file and raises the
// caps. The plugin takes the same lock to set the caps, so it never undoes a rise that is needed.
class ChildPuts {
 public:
  explicit ChildPuts(fs::path folder) : folder_(std::move(folder)) {}

  Status create(const Group& group) const;
  // The lock lasts as long as the descriptor. A child that keeps the lock for a second, because it
  // has been stopped, is not waited for.
  UniqueFd lock(const Pause& pause) const;
  // The sums for all children, live or dead.
  Puts read() const;

 private:
  fs::path folder_;
};

}  // namespace rayenv::cgroup
