#include "agent/raylet/open_setups.h"

#include <map>

#include "agent/base/log.h"

namespace rayenv::agent {
namespace {

constexpr std::chrono::milliseconds kPause{700};
// They span the time that a worker may take to register with GCS, or to withdraw a lease request.
constexpr int kVerdictsNeeded = 3;
constexpr std::chrono::milliseconds kLongerThanCached{10};

}  // namespace

OpenSetups::Ticket::Ticket(OpenSetups& setups, const std::string& job_id, const std::string& env_id)
    : setups_(setups) {
  const std::lock_guard lock(setups.mutex_);
  place_ = setups.open_.insert(
      setups.open_.end(),
      {++setups.last_number_, {job_id, env_id, std::chrono::system_clock::now()}});
  if (!std::exchange(setups.watching_, true)) setups.tasks_.post([&setups] { setups.watch(); });
}

OpenSetups::Ticket::~Ticket() {
  const std::lock_guard lock(setups_.mutex_);
  setups_.open_.erase(place_);
}

std::stop_token OpenSetups::Ticket::stop() const { return place_->stop.get_token(); }

void OpenSetups::Ticket::settle(const std::function<void()>& refer) {
  const std::lock_guard lock(setups_.mutex_);
  place_->is_settled = true;
  if (!place_->is_deleted) refer();
}

bool OpenSetups::take_early_delete(const std::string& env_id) {
  std::unique_lock lock(mutex_);
  std::map<std::string, Open> candidates;  // Each job's first request is its eager one.
  for (const auto& open : open_) {
    if (open.asked.env_id == env_id && Clock::now() - open.began > kLongerThanCached) {
      candidates.try_emplace(open.asked.job_id, open);
    }
  }
  for (const auto& [job_id, candidate] : candidates) {
    lock.unlock();
    const bool has_ended = demand_.is_of_ended_job(candidate.asked);
    lock.lock();
    const auto open = std::ranges::find(open_, candidate.number, &Open::number);
    if (!has_ended || open == open_.end() || open->is_settled || open->is_deleted) continue;
    open->is_deleted = true;
    return true;
  }
  return false;
}

bool OpenSetups::has(const std::string& env_id) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(open_, [&](const Open& open) { return open.asked.env_id == env_id; });
}

void OpenSetups::watch() {
  for (auto pause = kPause; sleep_for(pause, stop_.get_token());) {
    const auto start = Clock::now();
    poll();
    // Every node that installs asks, so a GCS that is slow to answer is asked less often.
    pause =
        std::max(kPause, std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - start) * 10);
    const std::lock_guard lock(mutex_);
    watching_ = !open_.empty();
    if (!watching_) return;
  }
}

void OpenSetups::poll() {
  std::unique_lock lock(mutex_);
  const auto last_number = last_number_;
  std::map<std::pair<std::string, std::string>, Asked> groups;
  for (const auto& open : open_) {
    groups.try_emplace({open.asked.job_id, open.asked.env_id}, open.asked);
  }
  for (const auto& [key, asked] : groups) {
    lock.unlock();
    const bool is_slow = std::chrono::system_clock::now() - asked.since >= kPause;
    const bool is_withdrawn =
        is_slow && !stop_.stop_requested() && demand_.is_withdrawn(asked, stop_.get_token());
    lock.lock();
    for (auto& open : open_) {
      if (open.number > last_number || key != std::pair(open.asked.job_id, open.asked.env_id))
        continue;
      open.verdicts = is_withdrawn ? open.verdicts + 1 : 0;
      if (open.verdicts == kVerdictsNeeded && open.stop.request_stop()) {
        log(Level::kInfo, "job " + asked.job_id + " no longer waits for env " + asked.env_id);
      }
    }
  }
}

}  // namespace rayenv::agent
