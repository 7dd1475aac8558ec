// Where one setup's time went, and its latest output. Any thread may use it.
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

  // The time until the next call is this plugin's. With "" it is nobody's.
  void enter(const std::string& plugin);
  // For a trace that is carried over from the last host.
  void add_step(Step step);
  // The message must hold no secret.
  void add_output(std::string_view message);

  std::string current() const;
  // In the order in which the plugins began.
  std::vector<Step> steps() const;
  Strings output() const;

 private:
  void add_current(std::vector<Step>& steps) const;  // Needs mutex_.

  mutable std::mutex mutex_;  // Guards all below.
  std::vector<Step> steps_;
  std::string current_;
  Clock::time_point entered_;
  std::deque<std::string> output_;
};

}  // namespace rayenv::agent
