#include "agent/base/tasks.h"

#include "agent/base/log.h"

namespace rayenv::agent {

constexpr auto kIdleThreadTimeout = std::chrono::seconds(5);

Tasks::~Tasks() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  posted_.notify_all();
  finished_.wait(lock, [this] { return threads_.empty(); });
}

void Tasks::post(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  queue_.push_back(std::move(task));
  if (++unfinished_ <= threads_.size()) {
    lock.unlock();
    return posted_.notify_one();
  }
  const auto slot = threads_.emplace(threads_.end());
  try {
    *slot = std::jthread([this, slot] { work(slot); });
  } catch (const std::system_error& problem) {
    threads_.erase(slot);
    log(Level::kError,
        std::string("cannot start a thread, so a task waits for a free thread: ") + problem.what());
  }
}

bool Tasks::wait_until_idle(Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return finished_.wait_until(lock, deadline, [this] { return unfinished_ == 0; });
}

void Tasks::work(std::list<std::jthread>::iterator self) {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait_for(lock, kIdleThreadTimeout, [this] { return !queue_.empty() || stopping_; });
    if (queue_.empty()) break;
    auto task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      task();
    } catch (const std::exception& problem) {
      log(Level::kError, std::string("internal error: ") + problem.what());
    }
    task = nullptr;  // Done without the lock, since a capture's destructor may call post().
    lock.lock();
    --unfinished_;
    finished_.notify_all();
  }
  ended_.clear();
  ended_.splice(ended_.end(), threads_, self);
  finished_.notify_all();
}

bool sleep_for(std::chrono::milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace rayenv::agent
