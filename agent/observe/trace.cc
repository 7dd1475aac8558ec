#include "agent/observe/trace.h"

#include "agent/base/redact.h"

namespace rayenv::agent {

constexpr size_t kLinesKept = 40;
constexpr size_t kLongestLine = 300;

void SetupTrace::enter(const std::string& plugin) {
  const std::lock_guard lock(mutex_);
  add_current(steps_);
  current_ = plugin;
  entered_ = Clock::now();
}

void SetupTrace::add_step(Step step) {
  const std::lock_guard lock(mutex_);
  steps_.push_back(std::move(step));
}

void SetupTrace::add_current(std::vector<Step>& steps) const {
  if (current_.empty()) return;
  auto step = std::ranges::find(steps, current_, &Step::plugin);
  if (step == steps.end()) step = steps.insert(step, {current_, {}});
  step->time += Clock::now() - entered_;
}

void SetupTrace::add_output(std::string_view message) {
  const std::lock_guard lock(mutex_);
  for (const auto& line : split(message, '\n')) {
    if (output_.size() == kLinesKept) output_.pop_front();
    output_.push_back(to_utf8(line.substr(0, kLongestLine)));
  }
}

std::string SetupTrace::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

std::vector<SetupTrace::Step> SetupTrace::steps() const {
  const std::lock_guard lock(mutex_);
  auto steps = steps_;
  add_current(steps);
  return steps;
}

Strings SetupTrace::output() const {
  const std::lock_guard lock(mutex_);
  return {output_.begin(), output_.end()};
}

}  // namespace rayenv::agent
