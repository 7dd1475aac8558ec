// Threads for work that may block.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <stop_token>
#include <thread>

namespace rayenv::agent {

using Clock = std::chrono::steady_clock;

inline double in_seconds(std::chrono::duration<double> time) { return time.count(); }
inline double unix_time() {
  return in_seconds(std::chrono::system_clock::now().time_since_epoch());
}

// A thread pool that starts every task immediately, on an idle thread or a new thread, so that no
// task waits for another. Threads that stay idle exit.
class Tasks {
 public:
  // Waits for all tasks, including tasks that other tasks post meanwhile.
  ~Tasks();

  void post(std::function<void()> task);
  // Returns false if some task is still running at the deadline.
  bool wait_until_idle(Clock::time_point deadline);

 private:
  void work(std::list<std::jthread>::iterator self);

  std::mutex mutex_;  // Guards all members below.
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::deque<std::function<void()>> queue_;
  std::list<std::jthread> threads_;
  std::list<std::jthread> ended_;  // Threads that have finished and are yet to be joined.
  size_t unfinished_ = 0;
  bool stopping_ = false;
};

// Returns false if a stop is requested before the time has passed.
bool sleep_for(std::chrono::milliseconds time, const std::stop_token& stop);

}  // namespace rayenv::agent
