// One worker, and the hooks that run around it.
#pragma once

#include "agent/env/env_manager.h"
#include "agent/observe/usage.h"
#include "agent/workers/inspections.h"
#include "agent/workers/records.h"

namespace rayenv::agent {

struct WorkerRequest {
  std::string id;
  std::string job_id;  // Empty if the job is not known yet.
  std::string type = "worker";
  std::string language = "python";
  EnvRef env = {};  // Null for a worker with no env.
  std::shared_ptr<const Environ> base_env = {};
  bool has_launcher = false;  // A launcher repeats its request if the host dies before attach().
};

// What a worker reports before it runs user code, and at each event that a plugin follows.
struct WorkerReport {
  std::string job_id;  // Empty if the job is unchanged.
  std::string grant;   // JSON.
  Activity activity = {};
};

struct WorkerLaunch {
  Edits edits;
  bool has_plugins = false;
  bool wants_grants = false;
  uint32_t follows = 0;  // RAYENV_FOLLOW_* flags.
};

struct StartNote {
  std::optional<Clock::duration> time = {};  // The time until the worker registered, if known.
  Clock::duration in_hooks = {};             // This and for_template are parts of `time`.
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

// Any thread may call a Worker's methods. Apart from inspect(), the methods run one at a time. Each
// hook has a deadline, so no method blocks for ever.
class Worker {
 public:
  Worker(const WorkerContext& context, WorkerRequest request);

  // To restore a worker that the previous host saved, construct a Worker from saved_request() and
  // call resume(). If resume() returns false, the start was interrupted, and the worker can only be
  // removed.
  static WorkerRequest saved_request(const std::string& saved,
                                     const std::map<std::string, EnvRef>& envs);
  bool resume(const std::string& saved, Store& store);

  // Runs create_for_worker, wrap_worker and enclose, on the first call only.
  Result<WorkerLaunch> create();
  Status attach(pid_t pid, bool warm);
  // Returns true if the worker should exit once no task runs.
  Result<bool> update(const WorkerReport& report);
  // Runs inspect_worker on this thread, for as long as the plugins take. Skips a plugin that is
  // still in an earlier inspection, and a worker that is not attached or is busy with other hooks.
  void inspect();
  // Records a sample of the worker's CPU and memory usage.
  void sample();
  void note_start(StartNote note);
  // On the first call, runs delete_for_worker in reverse order for each plugin whose
  // create_for_worker began. A failure does not stop the other deletes. `notices` gets what the
  // plugins told the driver during the deletes.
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
  void save_to_supervisor() const;
  void save_record(const std::vector<PluginSpec>& steps) const;

  const WorkerContext& context_;
  std::vector<PluginSpec> steps_;  // Constant after construction.
  const bool has_launcher_;

  Inspections inspections_;

  // Held while any hook but inspect_worker runs. Guards the next group.
  std::timed_mutex hooks_mutex_;
  EnvRef env_;
  CallInputs inputs_;
  Scope scope_;
  std::optional<Status> created_;
  size_t steps_begun_ = 0;  // The number of steps whose create_for_worker has begun.
  bool removed_ = false;
  bool is_resumable_ = false;  // No start hook is running, and no launcher is waiting for attach().
  std::set<const Plugin*> overdue_;  // Plugins with a hook that timed out and was abandoned.
  Strings notices_;
  WorkerReport reported_;  // The last report that every plugin accepted.
  // Each plugin's last error, to log it once.
  std::map<const Plugin*, std::string> inspect_errors_;

  mutable std::mutex info_mutex_;  // Guards info_.
  WorkerInfo info_;
};

}  // namespace rayenv::agent
