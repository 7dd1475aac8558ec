// Tells this Ray node's processes from others.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::cgroup {

struct NodeProcesses {
  // Returns true for the agent, the raylet, the Python process that started the raylet, any process
  // whose arguments name Ray's session folder, and their descendants.
  bool includes(pid_t pid) const;

  // Returns the node's CPU resource in Ray, or nullopt if the raylet's arguments cannot be read.
  std::optional<double> cpus() const;

  bool started = false;  // False in `rayenv-agent --check`, which runs before the node starts.
  pid_t raylet = 0;
  std::string session_dir;
  fs::path python;
};

// Returns false if the process is gone or is a zombie.
bool is_running(pid_t pid);
// Returns whether the thread is running or waiting for a core.
bool is_runnable(pid_t thread);
// Returns text such as "1234 (bash)".
std::string describe_process(pid_t pid);

}  // namespace rayenv::cgroup
