// Tracks object store writes by a worker's child processes, such as the driver of `ray job submit`.
#pragma once

#include "managers/manager.h"

namespace rayenv::cgroup {

// The variable that gives the worker's children the path of the ChildPuts folder.
inline constexpr const char* kPutReportsVariable = "RAYENV_PUT_REPORTS";

struct Puts {
  uint64_t pending_bytes = 0;
  uint64_t total_bytes = 0;
};

// A folder that python/rayenv/_worker/child_puts.py and the plugin share:
//   limits      The files that cap the worker's memory, one on each line, in the order to raise.
//   PID-TOKEN   "PENDING TOTAL", in bytes, for one child.
// Before a child writes to the object store, the child locks `limits`, updates its own file and
// raises the caps. The plugin sets the caps under the same lock, so it never undoes a needed rise.
class ChildPuts {
 public:
  explicit ChildPuts(fs::path folder) : folder_(std::move(folder)) {}

  Status create(const Group& group) const;
  // Locks `limits` until the returned descriptor is closed. Gives up after a second, since the
  // child that holds the lock may have been stopped.
  UniqueFd lock(const Pause& pause) const;
  // Returns the sums for all children, live or dead.
  Puts read() const;

 private:
  fs::path folder_;
};

}  // namespace rayenv::cgroup
