// The agent's handle to one plugin's process: rayenv-runner, or the bridge for a Python plugin.
#pragma once

#include <list>

#include "agent/base/tasks.h"
#include "agent/runner/relay.h"

namespace rayenv::agent {

// How long a cancelled hook may keep running before its runner is killed. A runner is never killed
// because of inspect_worker.
inline constexpr auto kCancelGrace = std::chrono::seconds(3);

class Runner {
 public:
  // Starts the process, and returns once it has loaded the plugin that the last argument names.
  static Result<std::shared_ptr<Runner>> start(const Strings& command,
                                               std::chrono::seconds timeout);

  Runner(pid_t pid, UniqueFd pidfd, UniqueFd control, fs::path file);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  // Asks the plugin to shut down, and kills the process if that takes too long.
  ~Runner();

  const Description& description() const { return description_; }
  bool alive() const;
  // Returns true if this Runner killed the process, rather than the process crashing or exiting.
  bool was_killed() const;
  // Returns the hook's code, or an error that says how the process ended. `handler` answers the
  // hook's requests. `stop` is the call's stop source. A stop is requested at the deadline and when
  // the process dies, so that a running rayenv_host function outlasts neither.
  Result<rayenv_code> call(const HookCall& message, const HostRequestHandler& handler,
                           const std::stop_source& stop, Clock::time_point deadline);
  Result<RunnerState> state();
  // Asks the plugin to shut down, and fails unless the process then exits with status 0.
  Status shut_down();

 private:
  struct ActiveCall {
    Hook hook;
    std::string worker_id;
    int socket;
    std::stop_source stop;
    Clock::time_point deadline;
    Clock::time_point kill_time = Clock::time_point::max();
    bool is_abandoned = false;
  };

  Result<UniqueFd> connect();
  void watch();
  void abandon_inspections(const std::string& worker_id);  // Needs mutex_.
  void enforce_deadlines();                                // Needs mutex_.
  void kill(const std::string& reason);                    // Needs mutex_.
  // Waits for the process to end, kills it with `reason` after `timeout`, and returns how it ended.
  std::string wait_for_exit(std::chrono::seconds timeout, const std::string& reason);

  const pid_t pid_;
  const UniqueFd pidfd_;
  const UniqueFd control_;
  const fs::path file_;
  const UniqueFd wake_;
  Description description_;

  mutable std::mutex mutex_;  // Guards the members from ended_ to is_exit_expected_.
  std::condition_variable ended_;
  std::list<ActiveCall> calls_;
  std::string kill_reason_;
  std::string exit_description_;  // Empty while the process is alive.
  // True until the plugin has loaded, and once it is told to shut down. An exit then is not logged.
  bool is_exit_expected_ = true;

  std::jthread watcher_;
};

}  // namespace rayenv::agent
