// Keeps workers from being forked faster than earlier workers can exit.
//
// Python's exit takes more CPU time than a forked start. Without this limit, a run of short-lived
// workers leaves dozens of processes that still hold their memory and have not flushed their files.
#pragma once

#include <mutex>
#include <stop_token>

#include "agent/base/process_table.h"

namespace rayenv::agent {

class ExitingForks {
 public:
  explicit ExitingForks(size_t limit) : limit_(limit) {}

  // Records that the forked worker with this pid has left Ray's script.
  void add(pid_t pid);
  // Waits until fewer than `limit_` exiting workers are runnable. Returns false on a time-out.
  bool wait_for_room(std::chrono::milliseconds time, const std::stop_token& stop);

 private:
  size_t count_runnable();

  const size_t limit_;
  std::mutex mutex_;  // Guards processes_.
  std::vector<Process> processes_;
};

}  // namespace rayenv::agent
