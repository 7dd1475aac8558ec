// Stops Ray from endlessly retrying an env whose workers fail to start.
#pragma once

#include <map>
#include <rayenv/result.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// Only a failed setup stops a task or an actor with unlimited retries. So after three failed starts
// in a row, the raylet's requests for that env fail for a short time, after which the env is tried
// again. Do not add a start that only missed the raylet's time-out.
class StartFailures {
 public:
  void add(const std::string& env_id, Clock::time_point began, const std::string& cause);
  // Makes the env's next requests fail after this single failure. This is for a worker with no
  // stand-in, where each further try would cost the raylet's whole time-out.
  void add_final(const std::string& env_id, const std::string& cause);
  // Forgets the env's failures, because one of its workers has reached user code.
  void clear(const std::string& env_id);
  Status check(const std::string& env_id);

 private:
  struct Run {
    int count = 0;
    std::string cause;
    Clock::time_point last;
    Clock::time_point expiry;
    bool reported = false;
  };

  void drop_expired();  // Needs mutex_.

  std::mutex mutex_;  // Guards runs_.
  std::map<std::string, Run> runs_;
};

}  // namespace rayenv::agent
