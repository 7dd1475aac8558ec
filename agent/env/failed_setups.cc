#include "agent/env/failed_setups.h"

#include "agent/observe/incidents.h"

namespace rayenv::agent {

constexpr size_t kMostListedFailures = 32;

void FailedSetups::record(const EnvSetup& setup, const Status& failure) {
  auto info = setup.describe("failed");
  info.error = failure.message();
  note_incident(
      {"setup", info.error, info.spec.id, "", info.job_ids.empty() ? "" : *info.job_ids.rbegin()});
  std::erase_if(latest_, [&](const EnvInfo& other) { return other.spec.id == info.spec.id; });
  latest_.push_front(std::move(info));
  if (latest_.size() > kMostListedFailures) latest_.pop_back();
}

void FailedSetups::cache(const std::string& env_id, const Status& failure, Clock::duration time) {
  cached_[env_id] = {failure, Clock::now() + time};
}

Status FailedSetups::cached_failure(const std::string& env_id) {
  std::erase_if(cached_, [](const auto& item) { return item.second.expiry <= Clock::now(); });
  return cached_.contains(env_id) ? cached_[env_id].failure : Status();
}

}  // namespace rayenv::agent
