// One env, and the hooks that set it up and delete it.
#pragma once

#include "agent/env/spec.h"

namespace rayenv::agent {

// An Env does not change between the end of build() and destroy().
struct Env {
  // Runs every validate hook and then every create hook. After a failure, destroy() undoes the
  // hooks that ran. `on_step` gets each plugin's name before that plugin's hook runs.
  Status build(CallInputs inputs, const PluginSet& plugins, const FieldRules& rules,
               const std::function<void(const std::string&)>& on_step);
  // Serializes the env for the next host. Using or destroying a loaded env needs no new setup.
  std::string save() const;
  static Result<Env> load(const std::string& saved, const PluginSet& plugins, Store& store);

  // Fails if a worker could not start with the env's edits.
  Status check() const;
  // Runs delete_env, in reverse order, for each plugin whose create began. Then calls `on_deleted`,
  // and releases the env's store entries and projects.
  void destroy(const std::function<void()>& on_deleted = [] {});

  EnvSpec spec;
  std::vector<PluginSpec> steps;
  WarmStartSpec warm;
  Scope scope;
  size_t created = 0;          // The number of steps whose create hook has begun.
  bool create_failed = false;  // Unlike a rejected spec, a failed create is worth retrying.
};

// An env is not deleted while an EnvRef to it exists.
using EnvRef = std::shared_ptr<const Env>;

}  // namespace rayenv::agent
