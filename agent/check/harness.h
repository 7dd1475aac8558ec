// Simulates a node for one plugin, which runs in a runner.
#pragma once

#include <atomic>

#include "agent/plugins/plugin.h"

namespace rayenv::agent {

class Harness {
 public:
  // The state of one env and its one worker, from the first hook to the delete hooks.
  struct Life {
    CallInputs inputs;
    Scope env;
    Scope worker;
    bool created = false;
    bool has_worker = false;
    std::shared_ptr<void> process = {};  // Releasing this pointer kills the worker's process.
  };

  // The start of every worker id that the harness makes.
  static constexpr std::string_view kWorkerIdPrefix = "checkworker";

  // The harness creates all of its files in `folder`.
  explicit Harness(const fs::path& folder);
  ~Harness();

  Status load(const fs::path& file, const std::string& options);
  Plugin& plugin() { return *plugin_; }
  void use_spec(std::string spec) { spec_ = std::move(spec); }

  Life new_life();
  // Calls a hook with a time-out of one minute. With `cancelled`, the call starts out cancelled.
  Status call(Hook hook, Life& life, bool cancelled = false);
  // Runs kStartHooks. The hook named by `cancelled` starts out cancelled, and is the last to run.
  Status start(Life& life, std::optional<Hook> cancelled = {});
  // Runs the delete hook for each create hook that has run.
  Status end(Life& life);

 private:
  Tasks tasks_;
  Gcs gcs_;
  Store store_;
  IdleWork idle_work_{store_, tasks_};
  Services services_;
  std::unique_ptr<Plugin> plugin_;
  std::string spec_;
  std::atomic<int> lives_ = 0;
};

// The hooks that a node calls, in order, from validating an env until its worker is running.
inline constexpr std::array kStartHooks{
    Hook::kValidate, Hook::kCreate,       Hook::kCreateForWorker, Hook::kWrapWorker,
    Hook::kEnclose,  Hook::kAttachWorker, Hook::kUpdateForWorker, Hook::kInspectWorker};

}  // namespace rayenv::agent
