// The agent's hold on the process of one plugin: rayenv-runner, or the bridge to a Python plugin.
#pragma once

#include <list>

#include "agent/base/tasks.h"
#include "agent/runner/protocol.h"

namespace rayenv::agent {

// How long a hook may go on once it is cancelled, before its process is killed. No process is
// killed for inspect_worker.
inline constexpr auto kCancelGrace = std::chrono::seconds(3);

class Runner {
 public:
  // Returns once the process has loaded `file`, which is the command's last word.
  static Result<std::shared_ptr<Runner>> start(const Strings& command,
                                               std::chrono::seconds timeout);

  Runner(pid_t pid, UniqueFd pidfd, UniqueFd control, fs::path file);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  // Has the plugin shut down, and kills it if that takes long.
  ~Runner();

  const Description& description() const { return description_; }
  bool alive() const;
  // Whether it was ended from here, and did not crash or exit.
  bool was_killed() const;
  // The hook's code, or what became of the process. `stop` is the call's: it is set at the deadline
  // and when the process dies, so that a host's function does not outlast either.
  Result<rayenv_code> call(Hook hook, const rayenv_call* call, const std::stop_source& stop,
                           Clock::time_point deadline);
  Result<RunnerState> state();
  // Has the plugin shut down, and fails unless the process then ends well.
  Status shut_down();

 private:
  struct Watched {
    Hook hook;
    std::string worker_id;
    int socket;
    std::stop_source stop;
    Clock::time_point deadline;
    Clock::time_point kill_time = Clock::time_point::max();
    bool is_abandoned = false;
  };

  Result<UniqueFd> connect();
  Result<rayenv_code> converse(const UniqueFd& socket, Hook hook, const rayenv_call* call);
  void watch();
  void abandon_inspections(const std::string& worker_id);  // Needs mutex_.
  void enforce_deadlines();                                // Needs mutex_.
  void kill(const std::string& reason);                    // Needs mutex_.
  // Waits for the process to end, and kills it for this reason if it does not.
  std::string fate(std::chrono::seconds timeout, const std::string& reason);

  const pid_t pid_;
  const UniqueFd pidfd_;
  const UniqueFd control_;
  const fs::path file_;
  const UniqueFd wake_;
  Description description_;

  mutable std::mutex mutex_;  // Guards the next group.
  std::condition_variable ended_;
  std::list<Watched> calls_;
  std::string kill_reason_;
  std::string fate_;  // Empty while it lives.
  bool expected_ =
      true;  // Whether its end is no news: before it has loaded, and once it is told to.

  std::jthread watcher_;
};

}  // namespace rayenv::agent
