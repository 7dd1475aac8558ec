// Tells this Ray node's processes from others.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::cgroup {

struct NodeProcesses {
  // The agent, the raylet, the Python that started it, any process that names the cluster's folder
  // in its arguments, and their descendants.
  bool includes(pid_t pid) const;

  pid_t raylet = 0;
  std::string session_dir;
  fs::path python;
};

// "1234 (bash)"
std::string describe_process(pid_t pid);

}  // namespace rayenv::cgroup
