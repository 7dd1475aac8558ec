// One environment, and the hooks that set it up and take it down.
#pragma once

#include "agent/env/spec.h"

namespace rayenv::agent {

// Once built, it does not change until it is deleted.
struct Env {
  // Runs every validate and then every create. After a failure, destroy undoes what ran. `on_step`
  // is told each plugin's name before its hook.
  Status build(CallInputs inputs, const PluginSet& plugins, const FieldRules& rules,
               const std::function<void(const std::string&)>& on_step);
  // For the next host. What `load` gives is ready to use or to destroy, with no hook run again.
  std::string save() const;
  static Result<Env> load(const std::string& saved, const PluginSet& plugins, Store& store);

  // Fails unless a worker could start.
  Status check() const;
  // Runs delete_env, in reverse, for each plugin whose create began, calls `on_deleted`, and lets
  // go of the store.
  void destroy(const std::function<void()>& on_deleted = [] {});

  EnvSpec spec;
  std::vector<PluginSpec> steps;
  WarmStartSpec warm;
  Scope scope;
  size_t created = 0;          // How many of the steps.
  bool create_failed = false;  // Unlike a refused spec, that may go better another time.
};

// Holding one keeps the env from being deleted.
using EnvRef = std::shared_ptr<const Env>;

// Fails if the folder, the interpreter or the wrapper that the edits name is not there.
Status check_launchable(const Edits& edits, const Environ& base);

}  // namespace rayenv::agent
