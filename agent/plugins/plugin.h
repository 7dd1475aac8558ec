// One loaded plugin.
#pragma once

#include "agent/config/config.h"
#include "agent/plugins/call.h"

namespace rayenv::agent {

class Plugin {
 public:
  // Loads the file, for good, and checks its table. No hook runs.
  static Result<std::unique_ptr<Plugin>> load(const fs::path& file, const Services& services);

  Plugin(const rayenv_plugin& table, fs::path file, const Services& services);
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin();

  // Checks the option names and runs init. Call it once, before any other hook.
  Status start(const PluginConfig& config);
  // A hook that the plugin lacks succeeds.
  Status call(Hook hook, const CallInputs& inputs, Scope& scope) const;

  bool has(Hook hook) const { return function(hook) != nullptr; }
  bool has_worker_hooks() const;
  bool serves_every_worker() const { return every_worker_; }
  const std::string& name() const { return name_; }
  const Strings& fields() const { return fields_; }
  const fs::path& file() const { return file_; }
  int64_t priority() const { return table_.priority; }
  std::string version() const;
  std::string abi() const;

 private:
  rayenv_hook function(Hook hook) const;

  rayenv_plugin table_;
  const fs::path file_;
  const Services& services_;
  const std::string name_;
  const Strings fields_;
  std::string options_;
  void* instance_ = nullptr;
  bool started_ = false;
  bool every_worker_ = false;
};

// The hook's name in plugin.h.
const char* hook_name(Hook hook);

}  // namespace rayenv::agent
