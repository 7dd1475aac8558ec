// Chooses between the systemd and cgroupfs managers.
#pragma once

#include <atomic>

#include "managers/manager.h"

namespace rayenv::cgroup {

// The manager name for workers that get no cgroup.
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

  // Finds a manager that enforces the limits, by creating and removing a trial cgroup. If no
  // manager works and all the limits are preferences, chooses kNoManager with a warning. `what`
  // names the limits in messages.
  Result<Choice> choose(const Limits& possible_limits, const std::string& what, const Pause& pause);
  // `exists` is true if the worker's cgroup was created before the plugin restarted.
  Result<Planned> plan(const std::string& manager, const std::string& worker_id,
                       const Limits& possible_limits, bool exists, const Pause& pause);
  Status remove(const std::string& manager, const std::string& place, const Pause& pause);
  // Removes the trial cgroups of agents that were killed during a trial.
  void remove_dead_trials(const Pause& pause);

  // Checks for `rayenv doctor`. Each returns what works, or an error with the fix as its hint.
  Result<std::string> examine_bus(const Pause& pause) const;
  Result<std::string> examine_delegation(const Pause& pause);

 private:
  Result<Strings> trial(const std::string& manager, const Limits& possible_limits,
                        const Pause& pause);
  void remove_dead_trials_below(const fs::path& cgroup, const std::string& controller,
                                const Pause& pause);

  const Result<Hierarchy> hierarchy_;
  const std::string wanted_;
  const std::string node_name_;
  std::map<std::string, std::unique_ptr<Manager>> managers_;
  std::atomic<uint64_t> trials_ = 0;
};

}  // namespace rayenv::cgroup
