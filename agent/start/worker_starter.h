// Starts workers, for the launch socket and for the gRPC service.
#pragma once

#include "agent/start/start_monitor.h"
#include "agent/warm/exiting_forks.h"
#include "agent/warm/preloads.h"

namespace rayenv::agent {

struct StartResult {
  bool was_forked = false;  // A fork has become the worker, and there is no command to run.
  Strings argv = {};
  Environ variables = {};
  std::string cwd = {};
  uint32_t follows = 0;  // RAYENV_FOLLOW_* flags: what the worker has to report.
};

class WorkerStarter {
 public:
  WorkerStarter(StartPaths paths, EnvManager& envs, WorkerRegistry& workers, Templates& templates,
                Preloads& preloads, StartMonitor& monitor, StartFailures& failures);

  // Runs the worker's hooks, and then either forks the worker from a template or returns its
  // command. It fills in `start.env` and `start.note`.
  Result<StartResult> start(WorkerStart& start);

  void on_fork_exiting(pid_t pid) { exiting_forks_.add(pid); }
  void stop() { stop_.request_stop(); }

 private:
  bool was_forked_by_previous_host(const WorkerStart& start);
  // Returns false if the worker has to start plainly. `launch` is then valid for a plain start.
  Result<bool> try_fork(WorkerStart& start, const WorkerRequest& request, WorkerLaunch& launch,
                        const WorkerProcess& launcher);
  Status attach_launcher(WorkerStart& start, WorkerProcess launcher, bool uses_entry_script);
  Strings worker_argv(const WorkerCommand& command, const WorkerLaunch& launch,
                      bool uses_entry_script) const;

  const StartPaths paths_;
  EnvManager& envs_;
  WorkerRegistry& workers_;
  Templates& templates_;
  Preloads& preloads_;
  StartMonitor& monitor_;
  StartFailures& failures_;
  ExitingForks exiting_forks_;
  std::stop_source stop_;
};

}  // namespace rayenv::agent
