// Holds envs for the raylet and for Ray Client, which cannot hold an EnvRef themselves.
#pragma once

#include "agent/env/env_manager.h"

namespace rayenv::agent {

// The raylet's delete request names an env but no job. So references are counted per env, and hold
// every setup of that env for which a reference was added.
class EnvReferences {
 public:
  EnvReferences(EnvManager& envs, SupervisorLink& supervisor)
      : envs_(envs), supervisor_(supervisor) {}

  // Takes over the previous host's references. `setups` is the result of EnvManager::resume().
  void resume(SavedState& saved_state, const std::map<std::string, EnvRef>& setups);

  void add(const EnvRef& env);
  // Drops one reference. After the last reference, only the result still holds the env's setups.
  Result<EnvRef> drop(const std::string& id);
  // The raylet leaks some references. This releases each setup that only references have held for
  // `idle_time`, once all of its jobs have ended. `has_ended` may block.
  void drop_abandoned(Clock::duration idle_time,
                      const std::function<bool(const std::string& job_id)>& has_ended);
  // For a caller that never sends a delete: holds the env until `name` is used again.
  void hold_by_name(const std::string& name, const EnvRef& env);

  // Returns EnvManager::list(), with the number of references to each ready env.
  std::vector<EnvInfo> list_envs() const;
  // Releases every env, and ignores later references.
  void stop();

 private:
  struct HeldSetup {
    EnvRef env;
    Clock::time_point last_check = Clock::now();  // Also reset when a reference is added.
  };
  struct Counted {
    int count = 0;
    std::map<std::string, HeldSetup> setups;  // By setup id.
  };

  // Returns the setup's jobs if nothing else has held the setup for `idle_time`. Needs mutex_.
  std::optional<std::set<std::string>> jobs_if_idle(const std::string& id,
                                                    Clock::duration idle_time);

  EnvManager& envs_;
  SupervisorLink& supervisor_;
  mutable std::mutex mutex_;                // Guards all below. Lock it before EnvManager's mutex.
  std::map<std::string, Counted> counted_;  // By env id.
  std::map<std::string, EnvRef> named_;
  bool stopping_ = false;
};

}  // namespace rayenv::agent
