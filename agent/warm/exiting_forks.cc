#include "agent/warm/exiting_forks.h"

#include "agent/base/tasks.h"

namespace rayenv::agent {

void ExitingForks::add(pid_t pid) {
  const auto process = Process::read(pid);
  const std::lock_guard lock(mutex_);
  if (process) processes_.push_back(*process);
}

bool ExitingForks::wait_for_room(std::chrono::milliseconds time, const std::stop_token& stop) {
  constexpr auto kPollInterval = std::chrono::milliseconds(20);
  const auto deadline = Clock::now() + time;
  while (count_runnable() >= limit_) {
    if (Clock::now() >= deadline || !sleep_for(kPollInterval, stop)) return false;
  }
  return true;
}

// Delaying starts does not help an exiting worker that is blocked, such as on a thread or upload.
size_t ExitingForks::count_runnable() {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  std::erase_if(processes_, [&](const Process& exiting) {
    const auto now = Process::read(exiting.pid);
    if (!now || now->start_ticks != exiting.start_ticks) return true;
    if (now->is_runnable) ++count;
    return false;
  });
  return count;
}

}  // namespace rayenv::agent
