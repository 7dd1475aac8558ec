// Chooses between the managers.
#pragma once

#include <atomic>

#include "managers/manager.h"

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

  // `wanted` is a manager's name or "auto". Every cgroup's name starts with `node_name`.
  Managers(Result<Hierarchy> hierarchy, std::string wanted, std::string node_name,
           const NodeProcesses& node, bool move_other_processes);

  // Finds a manager that enforces these limits, by making and removing an empty cgroup.
  // Preferences alone need none. `what` names the limits in messages.
  Result<Choice> choose(const Limits& reach, const std::string& what, const Pause& pause);
  // `exists`: the worker's cgroup was made before the plugin restarted.
  Result<Planned> plan(const std::string& manager, const std::string& worker_id,
                       const Limits& reach, bool exists, const Pause& pause);
  Status remove(const std::string& manager, const std::string& place, const Pause& pause);
  // Removes the trial cgroups of agents that were killed during a trial.
  void remove_dead_trials(const Pause& pause);

  // For `rayenv doctor`: what works, or what does not and its fix.
  Result<std::string> examine_bus(const Pause& pause) const;
  Result<std::string> examine_delegation(const Pause& pause);

 private:
  Result<Strings> trial(const std::string& manager, const Limits& reach, const Pause& pause);
  void remove_dead_trials_below(const fs::path& cgroup, const std::string& controller,
                                const Pause& pause);

  const Result<Hierarchy> hierarchy_;
  const std::string wanted_;
  const std::string node_name_;
  std::map<std::string, std::unique_ptr<Manager>> managers_;
  std::atomic<uint64_t> trials_ = 0;
};

}  // namespace rayenv::cgroup
