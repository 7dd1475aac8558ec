// The agent's end of the launch socket. agent/ipc/message.h has the messages.
#pragma once

#include "agent/ipc/message.h"
#include "agent/ipc/unix_listener.h"
#include "agent/launch/worker_command.h"
#include "agent/warm/exiting_forks.h"
#include "agent/warm/templates.h"
#include "agent/workers/registry.h"
#include "agent/workers/start_failures.h"

namespace rayenv::agent {

struct LaunchSettings {
  fs::path socket;
  std::string entry_script;
  std::string ray_jars_dir;
};

// The raylet answers a worker that never registers by waiting a minute and trying again, five
// times or, in Ray 2.54, for ever. So when a worker cannot start, for any reason, this starts a
// stand-in under its id: a plain worker that registers and then fails its lease with the cause.
class LaunchServer {
 public:
  LaunchServer(LaunchSettings settings, EnvManager& envs, WorkerRegistry& workers,
               Templates& templates, StartFailures& failures, Tasks& tasks, Notifier notifier);

  void start(UniqueFd listener);
  // Stops listening and ends the stand-ins.
  void stop();

 private:
  // A worker that has not yet registered with the raylet.
  struct Start {
    WorkerCommand command;
    std::shared_ptr<const Environ> env;
    std::string job_id;
    Clock::time_point began = Clock::now();
    EnvRef runtime_env = {};
    bool is_repeated = false;  // An earlier host died during it.
    bool reports = false;      // If not, it is known to have failed only if it says so.
    std::string cause = {};    // What it said before it exited.
    StartNote note = {.why_plain = "warm start is off on this node"};
    std::function<void()> when_registered = {};
  };

  void serve(UniqueFd connection, pid_t peer);
  Result<Strings> answer(const Strings& request, pid_t peer);
  Result<Strings> start_worker(const Strings& request, pid_t pid);
  bool was_forked(const std::string& worker_id, pid_t launcher);
  Result<Strings> take_report(const Strings& request);
  Result<Strings> prepare(Start& start, pid_t pid);
  // False: the worker is to start plainly, and `launch` is for that.
  Result<bool> try_fork(Start& start, const WorkerRequest& request, WorkerLaunch& launch,
                        const WorkerProcess& launcher);
  Strings worker_argv(const WorkerCommand& command, const WorkerLaunch& launch, bool reports) const;
  std::optional<Start> take_start(const std::string& worker_id);
  void note_registered(const Start& start, bool warm);
  void on_exit(const std::string& worker_id, const Strings& notices);
  // `may_be_slow`: the raylet may have killed the worker's process for missing its time-out.
  void start_stand_in(const Start& start, const std::string& cause, bool may_be_slow);

  const LaunchSettings settings_;
  EnvManager& envs_;
  WorkerRegistry& workers_;
  Templates& templates_;
  StartFailures& failures_;
  Tasks& tasks_;
  const Notifier notifier_;
  ExitingForks exiting_forks_;
  std::stop_source stop_;
  std::mutex mutex_;  // Guards starts_.
  std::map<std::string, Start> starts_;
  UnixListener listener_;
};

}  // namespace rayenv::agent
