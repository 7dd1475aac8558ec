#include "agent/plugins/idle_work.h"

#include "agent/base/log.h"

namespace rayenv::agent {

// Each waiting command keeps its store entries from eviction. A dropped command is requested again
// when its entries are next used.
constexpr size_t kMostWaiting = 64;

void IdleWork::add(Job job) {
  const std::lock_guard lock(mutex_);
  const auto is_same = [&](const Job& other) { return other.process.argv == job.process.argv; };
  if (running_ == job.process.argv || std::ranges::any_of(waiting_, is_same)) return;
  job.process.idle = true;
  waiting_.push_back(std::move(job));
  if (waiting_.size() > kMostWaiting) waiting_.pop_front();
  if (running_) return;
  running_.emplace();
  tasks_.post([this] { work(); });
}

void IdleWork::work() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty() && !stop_.stop_requested()) {
    auto job = std::move(waiting_.back());
    waiting_.pop_back();
    running_ = job.process.argv;
    lock.unlock();
    const auto status = run_process(job.process, stop_.get_token(), [](std::string_view) {});
    if (!status.ok() && status.code() != RAYENV_CANCELLED) {
      log(Level::kWarning, job.plugin + ", after a setup: " + job.redact(status.message()));
    }
    job.holds.clear();
    store_.sweep();
    lock.lock();
  }
  waiting_.clear();
  running_.reset();
  done_.notify_all();
}

bool IdleWork::wait_until_done(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return done_.wait_for(lock, time, [this] { return !running_; });
}

void IdleWork::stop() { stop_.request_stop(); }

}  // namespace rayenv::agent
