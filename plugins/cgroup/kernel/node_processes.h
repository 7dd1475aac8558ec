// Tells this Ray node's processes from others.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::cgroup {

struct NodeProcesses {
  // The agent, the raylet, the Python that started it, any process that names the cluster's folder
  // in its arguments, and their descendants.
  bool includes(pid_t pid) const;

  // The CPU resource that Ray gave the node. Nothing if the raylet's arguments cannot be read.
  std::optional<double> cpus() const;

  bool started = false;  // False in the trial process that runs just before the node starts.
  pid_t raylet = 0;
  std::string session_dir;
  fs::path python;
};

// False for a zombie too.
bool is_running(pid_t pid);
// Whether the thread is running or waits for a core.
bool is_runnable(pid_t thread);
// "1234 (bash)"
std::string describe_process(pid_t pid);

}  // namespace rayenv::cgroup
