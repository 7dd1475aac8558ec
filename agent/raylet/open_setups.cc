#include "agent/raylet/open_setups.h"

#include <map>

#include "agent/base/log.h"

namespace rayenv::agent {
namespace {

constexpr std::chrono::milliseconds kPause{700};
// These polls span the time a worker may take to register with GCS or to withdraw a lease request.
constexpr int kWithdrawnPollsNeeded = 3;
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

void OpenSetups::Ticket::complete(const std::function<void()>& add_reference) {
  const std::lock_guard lock(setups_.mutex_);
  place_->is_complete = true;
  if (!place_->is_deleted) add_reference();
}

bool OpenSetups::take_early_delete(const std::string& env_id) {
  std::unique_lock lock(mutex_);
  std::map<std::string, Open> candidates;  // A job's first request is its eager request.
  for (const auto& open : open_) {
    if (open.requested.env_id == env_id && Clock::now() - open.began > kLongerThanCached) {
      candidates.try_emplace(open.requested.job_id, open);
    }
  }
  for (const auto& [job_id, candidate] : candidates) {
    lock.unlock();
    const bool has_ended = demand_.is_of_ended_job(candidate.requested);
    lock.lock();
    const auto open = std::ranges::find(open_, candidate.number, &Open::number);
    if (!has_ended || open == open_.end() || open->is_complete || open->is_deleted) continue;
    open->is_deleted = true;
    return true;
  }
  return false;
}

bool OpenSetups::has(const std::string& env_id) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(open_,
                             [&](const Open& open) { return open.requested.env_id == env_id; });
}

void OpenSetups::watch() {
  for (auto pause = kPause; sleep_for(pause, stop_.get_token());) {
    const auto start = Clock::now();
    poll();
    // Every node with a running setup polls GCS, so a slow GCS is polled less often.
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
  std::map<std::pair<std::string, std::string>, RequestedEnv> groups;
  for (const auto& open : open_) {
    groups.try_emplace({open.requested.job_id, open.requested.env_id}, open.requested);
  }
  for (const auto& [key, requested] : groups) {
    lock.unlock();
    const bool is_slow = std::chrono::system_clock::now() - requested.since >= kPause;
    const bool is_withdrawn =
        is_slow && !stop_.stop_requested() && demand_.is_withdrawn(requested, stop_.get_token());
    lock.lock();
    for (auto& open : open_) {
      if (open.number > last_number ||
          key != std::pair(open.requested.job_id, open.requested.env_id)) {
        continue;
      }
      open.withdrawn_polls = is_withdrawn ? open.withdrawn_polls + 1 : 0;
      if (open.withdrawn_polls == kWithdrawnPollsNeeded && open.stop.request_stop()) {
        log(Level::kInfo,
            "job " + requested.job_id + " no longer waits for env " + requested.env_id);
      }
    }
  }
}

}  // namespace rayenv::agent
