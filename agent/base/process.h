// Starts and watches the agent's child processes.
#pragma once

#include <chrono>
#include <functional>
#include <rayenv/files.hpp>
#include <stop_token>

#include "agent/base/environ.h"

namespace rayenv::agent {

struct ProcessSpec {
  Strings argv;
  Environ env;
  fs::path cwd;       // If empty, the command runs in the agent's working directory.
  bool idle = false;  // If true, the command gets only CPU time that nothing else wants.
};

// Looks `name` up on the PATH of `env`, as a shell does. Relative paths start from `cwd`.
Result<fs::path> find_executable(const std::string& name, const Environ& env, const fs::path& cwd);

struct Streams {
  int in;  // -1 means /dev/null.
  int out;
  int err;
};

// Starts a command in a process group of its own. The caller must later call kill_and_reap.
Result<pid_t> spawn(const ProcessSpec& spec, const Streams& streams);
// Kills the process group and returns its leader's wait status. The leader is reaped only after the
// kill, so that the id cannot have been reused.
int kill_and_reap(pid_t pid);
// Returns "exited with status N" or "died of signal N (NAME)" for a wait status.
std::string describe_end(int status);

// Runs a command to its end in a process group of its own, and then kills the rest of the group. A
// stop request sends the group SIGTERM, and SIGKILL soon after. Output goes to `on_line`, except
// that stdout goes to `captured` if `captured` is not null. A non-zero exit status is an error
// whose message ends with the last lines of output.
Status run_process(const ProcessSpec& spec, const std::stop_token& stop,
                   const std::function<void(std::string_view)>& on_line,
                   std::string* captured = nullptr);

// Returns a descriptor that becomes readable when the process ends, even if it is not a child.
Result<UniqueFd> open_pidfd(pid_t pid);
void send_signal(const UniqueFd& pidfd, int signal);
bool ends_within(const UniqueFd& pidfd, std::chrono::milliseconds time);
// Returns whether `fd` becomes readable within `time`. A negative time means no limit.
bool readable_within(int fd, std::chrono::milliseconds time);

// Blocks the signals that ask for a stop, and returns a descriptor that reports them. Call it
// before any thread starts.
UniqueFd take_stop_signals();

}  // namespace rayenv::agent
