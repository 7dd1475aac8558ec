#include "agent/workers/inspections.h"

#include "agent/base/log.h"

namespace rayenv::agent {

Inspections::Reservation::~Reservation() {
  const std::lock_guard lock(owner_.mutex_);
  owner_.running_.erase(entry_);
  owner_.changed_.notify_all();
}

std::stop_token Inspections::Reservation::begin_hook() {
  const std::lock_guard lock(owner_.mutex_);
  entry_->second.is_in_hook = true;
  return entry_->second.stop.get_token();
}

void Inspections::Reservation::end_hook() {
  const std::lock_guard lock(owner_.mutex_);
  entry_->second.is_in_hook = false;
  owner_.changed_.notify_all();
}

std::unique_ptr<Inspections::Reservation> Inspections::reserve(const std::string& plugin,
                                                               Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  if (const auto last = running_.find(plugin); last != running_.end()) {
    const auto deadline = last->second.began + timeout;
    changed_.wait_until(lock, deadline, [&] { return !running_.contains(plugin); });
  }
  const auto [place, is_free] = running_.try_emplace(plugin);
  if (is_free) return std::make_unique<Reservation>(*this, place);
  auto& entry = place->second;
  if (entry.is_in_hook && Clock::now() > entry.began + time_limit_ &&
      !std::exchange(entry.is_reported, true)) {
    entry.stop.request_stop();
    lock.unlock();
    log(Level::kWarning, plugin + ": inspect_worker has run for more than " +
                             std::to_string(time_limit_.count()) + " s for worker " + worker_id_ +
                             ", whose facts from this plugin stay as they are until the hook ends");
  }
  return nullptr;
}

void Inspections::wait_or_cancel(const std::string& plugin) {
  constexpr auto kCancelAfter = std::chrono::seconds(1);
  constexpr auto kGraceAfterLimit = std::chrono::seconds(2);
  std::unique_lock lock(mutex_);
  const auto has_returned = [&] {
    const auto entry = running_.find(plugin);
    return entry == running_.end() || !entry->second.is_in_hook;
  };
  if (has_returned()) return;
  const auto began = running_.at(plugin).began;
  if (changed_.wait_until(lock, began + kCancelAfter, has_returned)) return;
  running_.at(plugin).stop.request_stop();
  changed_.wait_until(lock, began + time_limit_ + kGraceAfterLimit, has_returned);
}

}  // namespace rayenv::agent
