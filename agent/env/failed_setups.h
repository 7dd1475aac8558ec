// Recently failed setups.
#pragma once

#include <deque>

#include "agent/env/setup.h"

namespace rayenv::agent {

// Not thread-safe: EnvManager calls it under its mutex.
class FailedSetups {
 public:
  // Lists the failure in status reports and among the node's incidents.
  void record(const EnvSetup& setup, const Status& failure);
  // Returns the latest failure of each setup, newest first.
  const std::deque<EnvInfo>& latest() const { return latest_; }

  // Makes cached_failure() return this failure for `time`, which prevents new setups of the env.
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
