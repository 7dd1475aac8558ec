// One plugin, whether its code runs in this process or in a runner.
#pragma once

#include "agent/plugins/call.h"
#include "agent/plugins/declarations.h"
#include "agent/runner/runner.h"

namespace rayenv::agent {

class Plugin {
 public:
  // Loads the plugin's file and checks its rayenv_plugin table. No hook runs.
  static Result<std::unique_ptr<Plugin>> load(const PluginConfig& config, const Services& services);

  Plugin(PluginConfig config, const Services& services)
      : config_(std::move(config)), services_(services) {}

  // Checks the options and runs init. Call it once, before any other hook.
  Status start();
  // A hook that the plugin lacks succeeds. Before validate, the spec is checked against the
  // schemas.
  Status call(Hook hook, const CallInputs& inputs, Scope& scope) const;
  // Returns the plugin's runner, restarting a dead runner. Returns null for an in-process plugin.
  Result<std::shared_ptr<Runner>> runner() const;

  bool has(Hook hook) const { return description_.has(hook); }
  bool has_worker_hooks() const;
  bool serves_every_worker() const { return every_worker_; }
  bool in_process() const { return library_ != nullptr; }
  const std::string& name() const { return description_.name; }
  const Strings& fields() const { return declarations_.fields; }
  const Declarations& declarations() const { return declarations_; }
  const PluginConfig& config() const { return config_; }
  bool is_python() const { return !config_.python_class.empty(); }
  std::string file() const { return is_python() ? config_.python_class : config_.path.string(); }
  int64_t priority() const;
  // Returns the priority that breaks ties between plugins with equal priority().
  int64_t own_priority() const { return config_.python_priority.value_or(description_.priority); }
  // Applies the plugin's config section, for a plugin whose name was unknown until it was loaded.
  void apply_config(const PluginConfig& section);
  void drop_field(const std::string& field) { std::erase(declarations_.fields, field); }
  std::string version() const { return to_utf8(description_.version); }
  const std::string& abi() const { return description_.abi; }

 private:
  Status open();
  Result<std::shared_ptr<Runner>> start_runner() const;
  Status restart() const;  // Needs mutex_.
  Status check_and_invoke(Hook hook, const CallInputs& inputs, Scope& scope) const;
  // `runner` is null for a plugin in this process.
  Status invoke(Runner* runner, Hook hook, CallInputs inputs, Scope& scope) const;
  Clock::time_point deadline_of(Hook hook) const;

  PluginConfig config_;
  const Services& services_;
  Description description_;
  Declarations declarations_;
  bool every_worker_ = false;
  std::unique_ptr<Library> library_;
  mutable std::mutex mutex_;  // Guards the three below, and is held during a restart.
  mutable std::shared_ptr<Runner> runner_;
  mutable Status restart_outcome_;
  mutable Clock::time_point restart_ended_;
};

}  // namespace rayenv::agent
