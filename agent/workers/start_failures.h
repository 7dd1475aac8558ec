// Ends the loop in which Ray starts an env's workers, they fail, and it tries again.
#pragma once

#include <map>
#include <rayenv/result.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// Only a failed setup stops a task or an actor with unlimited retries. So after three failed starts
// in a row, the raylet's next requests for that env fail. That lasts a moment, and then the env
// gets a fresh try. A start that only missed the raylet's time-out must not be added.
class StartFailures {
 public:
  void add(const std::string& env_id, Clock::time_point began, const std::string& cause);
  // For a worker with no stand-in, where each further try would cost the raylet's whole time-out.
  void add_last(const std::string& env_id, const std::string& cause);
  // One of the env's workers got as far as user code.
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
