// Every child of the agent starts here.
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
  fs::path cwd;       // Empty: the agent's.
  bool idle = false;  // It gets only the CPU time that nothing else wants.
};

// The executable file that `name` means under this PATH, from `cwd` if it is relative.
Result<fs::path> find_executable(const std::string& name, const Environ& env, const fs::path& cwd);

struct Streams {
  int in;  // -1: /dev/null.
  int out;
  int err;
};

// Starts a command in a process group of its own. kill_and_reap must follow.
Result<pid_t> spawn(const ProcessSpec& spec, const Streams& streams);
// Kills the group while its leader is unreaped, so that the id cannot be another's, and gives the
// leader's wait status.
int kill_and_reap(pid_t pid);
// "exited with status N", or "died of signal N (NAME)".
std::string describe_end(int status);

// Runs a command to its end in a process group of its own, and then kills what is left of that
// group. A stop sends the group SIGTERM, and SIGKILL soon after. Output goes to `on_line`, except
// that stdout goes to `captured` if that is not null. Any exit status but 0 is an error that
// ends with the last lines.
Status run_process(const ProcessSpec& spec, const std::stop_token& stop,
                   const std::function<void(std::string_view)>& on_line,
                   std::string* captured = nullptr);

// A descriptor that becomes readable when the process ends, whoever its parent is.
Result<UniqueFd> open_pidfd(pid_t pid);
void send_signal(const UniqueFd& pidfd, int signal);
bool ends_within(const UniqueFd& pidfd, std::chrono::milliseconds time);
// The same for any descriptor. A negative time is no limit.
bool readable_within(int fd, std::chrono::milliseconds time);

// Blocks the signals that ask for a stop, and returns a descriptor that reports them. Call it
// before any thread starts.
UniqueFd take_stop_signals();

}  // namespace rayenv::agent
