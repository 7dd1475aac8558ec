// Records the time that each plugin took in one setup, and the latest output. Thread-safe.
#pragma once

#include <rayenv/text.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

class SetupTrace {
 public:
  struct Step {
    std::string plugin;
    Clock::duration time;
  };

  // Attributes the time until the next call to `plugin`, or to no plugin if `plugin` is "".
  void enter(const std::string& plugin);
  // Restores a step of a trace that the previous host saved.
  void add_step(Step step);
  // The message must contain no secret.
  void add_output(std::string_view message);

  std::string current() const;
  // Returns the steps in the order in which the plugins began.
  std::vector<Step> steps() const;
  Strings output() const;

 private:
  void add_current(std::vector<Step>& steps) const;  // Needs mutex_.

  mutable std::mutex mutex_;  // Guards all members below.
  std::vector<Step> steps_;
  std::string current_;
  Clock::time_point entered_;
  std::deque<std::string> output_;
};

}  // namespace rayenv::agent
