// The setups that have failed lately.
#pragma once

#include <deque>

#include "agent/env/setup.h"

namespace rayenv::agent {

// Not thread-safe: EnvManager calls it under its mutex.
class FailedSetups {
 public:
  // Lists the failure in status reports and among the node's incidents.
  void record(const EnvSetup& setup, const Status& failure);
  // The latest failure of each setup, the newest first.
  const std::deque<EnvInfo>& latest() const { return latest_; }

  // For `time`, cached_failure() returns this failure, and so the env is not set up again.
  void cache(const std::string& env_id, const Status& failure, Clock::duration time);
  Status cached_failure(const std::string& env_id);

 private:
  struct Cached {
    Status failure;
    Clock::time_point expiry;
  };

  std::deque<EnvInfo> latest_;
  std::map<std::string, Cached> cached_;
};

}  // namespace rayenv::agent
