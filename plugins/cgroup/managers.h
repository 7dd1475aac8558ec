// Chooses between the managers.
#pragma once

#include <atomic>

#include "manager.h"

namespace rayenv::cgroup {

// The name for workers that get no cgroup.
inline constexpr const char* kNoManager = "none";

class Managers {
 public:
  struct Choice {
    std::string manager;
    Strings warnings = {};
  };
  struct Planned {
    std::string manager;
    std::unique_ptr<Plan> plan;
  };

  // `wanted` is a manager's name or "auto". Every cgroup's name starts with `prefix`.
  Managers(Result<Hierarchy> hierarchy, std::string wanted, std::string prefix, NodeProcesses node,
           bool move_other_processes);

  // Finds a manager that enforces these limits, by making and removing an empty cgroup.
  // Preferences alone need none. `what` names the limits in messages.
  Result<Choice> choose(const Limits& reach, const std::string& what, const Pause& pause);
  Result<Planned> plan(const std::string& manager, const std::string& worker_id,
                       const Limits& reach, const Pause& pause);
  Status remove(const std::string& manager, const std::string& place, const Pause& pause);

  // For `rayenv doctor`: what works, or what does not and its fix.
  Result<std::string> examine_bus(const Pause& pause) const;
  Result<std::string> examine_delegation(const Pause& pause);

 private:
  Result<Strings> trial(const std::string& manager, const Limits& reach, const Pause& pause);
  // Removes those beside this plan whose agent died during its trial.
  void remove_dead_trials(const Plan& plan, const Pause& pause);

  const Result<Hierarchy> hierarchy_;
  const std::string wanted_;
  const std::string prefix_;
  std::map<std::string, std::unique_ptr<Manager>> managers_;
  std::atomic<uint64_t> trials_ = 0;
};

}  // namespace rayenv::cgroup
