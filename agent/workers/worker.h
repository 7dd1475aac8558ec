// One worker, and the hooks that run around it.
#pragma once

#include "agent/env/env_manager.h"
#include "agent/observe/usage.h"
#include "agent/workers/inspections.h"
#include "agent/workers/records.h"

namespace rayenv::agent {

struct WorkerRequest {
  std::string id;
  std::string job_id;  // Empty: not known yet.
  std::string type = "worker";
  std::string language = "python";
  EnvRef env = {};  // Null: none.
  std::shared_ptr<const Environ> base_env = {};
  bool has_launcher = false;  // Which starts afresh if the host dies before it has attached.
};

// What a worker says before it runs user code, and when a plugin follows it, at other times too.
struct WorkerReport {
  std::string job_id;  // Empty: as before.
  std::string grant;   // JSON.
  Activity activity = {};
};

struct WorkerLaunch {
  // The whole command of a Python worker. `args` follow the interpreter in Ray's own command. A
  // plugin's entry point replaces the script among them, and `before_script` goes in front of it.
  Strings python_argv(const std::string& node_python, Strings args,
                      const Strings& before_script = {}) const;

  Edits edits;
  bool has_plugins = false;
  bool wants_grants = false;
  uint32_t follows = 0;  // RAYENV_FOLLOW_* flags.
};

struct StartNote {
  std::optional<Clock::duration> time = {};  // Until it registered, if that is known.
  Clock::duration in_hooks = {};             // These two are parts of that time.
  Clock::duration for_template = {};
  std::string why_plain = {};
};

struct WorkerInfo {
  std::string id;
  pid_t pid = 0;
  std::string job_id;
  std::string env_id;
  std::string type;
  Strings plugins;
  Facts facts;
  bool warm = false;
  StartNote start = {};
  Usage usage = {};
};

// What every worker of a node shares.
struct WorkerContext {
  const PluginSet& plugins;
  const WorkerRecords& records;
  Tasks& tasks;
  Notifier notifier;
  std::chrono::seconds hook_timeout;
  SupervisorLink& supervisor;
};

inline constexpr const char* kSavedWorkers = "worker/";

// Its methods may be called from any thread. Apart from inspect(), they run one at a time, and each
// hook has a deadline, so none of them blocks for ever.
class Worker {
 public:
  Worker(const WorkerContext& context, WorkerRequest request);

  // What the last host kept of a worker: first the request, and then, into a Worker made from that,
  // the rest. False if its start was cut short, so that it can only be removed.
  static WorkerRequest saved_request(const std::string& saved,
                                     const std::map<std::string, EnvRef>& envs);
  bool resume(const std::string& saved, Store& store);

  // Runs create_for_worker, wrap_worker and enclose, the first time.
  Result<WorkerLaunch> create();
  Status attach(pid_t pid, bool warm);
  // True if the worker should exit once no task runs.
  Result<bool> update(const WorkerReport& report);
  // Runs inspect_worker on this thread, for as long as the plugins take. It skips a plugin that is
  // still in an earlier inspection, and a worker that is not attached or is busy with other hooks.
  void inspect();
  // Adds to its usage.
  void sample();
  void note_start(StartNote note);
  // Runs delete_for_worker in reverse for each plugin that began, the first time. A failure does
  // not stop the others. `notices` gets what the plugins told the driver meanwhile.
  Status remove(Strings* notices = nullptr);

  WorkerInfo info() const;
  bool has_hook(Hook hook) const;

 private:
  struct Pending;

  Status run_create();
  Status check_ready() const;
  Status run_stage(Hook hook);
  Status call(const PluginSpec& step, Hook hook);
  CallInputs inputs_for(const PluginSpec& step, std::stop_token stop) const;
  void inspect(const PluginSpec& step);
  void take_inspected_facts(const Plugin& plugin, const Facts& before, Scope& after);
  void note(const std::string& kind, const std::string& text) const;
  void take_oom_kill(Scope& scope) const;
  void keep() const;
  void save_record(const std::vector<PluginSpec>& steps) const;

  const WorkerContext& context_;
  std::vector<PluginSpec> steps_;  // Constant after construction.
  const bool has_launcher_;

  Inspections inspections_;

  // Held while any hook but inspect_worker runs. Guards the next group.
  std::timed_mutex turn_;
  EnvRef env_;
  CallInputs inputs_;
  Scope scope_;
  std::optional<Status> created_;
  size_t begun_ = 0;  // How many of the steps.
  bool removed_ = false;
  bool is_whole_ = false;            // No hook of its start is under way or due from a launcher.
  std::set<const Plugin*> overdue_;  // Still in a hook that was given up on.
  Strings notices_;
  WorkerReport reported_;                                // The last one that every plugin took.
  std::map<const Plugin*, std::string> inspect_errors_;  // The last of each, which is logged once.

  mutable std::mutex info_mutex_;  // Guards info_.
  WorkerInfo info_;
};

}  // namespace rayenv::agent
