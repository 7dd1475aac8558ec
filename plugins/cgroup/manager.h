// The two ways to make a cgroup.
#pragma once

#include <functional>
#include <memory>

#include "hierarchy.h"
#include "limits.h"
#include "node_processes.h"

namespace rayenv::cgroup {

// Sleeps for a moment, and fails if the hook has been cancelled.
using Pause = std::function<Status()>;

// A cgroup has a name, which is unique on the machine, and a place: text from which the manager
// can remove it, even in a later agent. Methods may run concurrently.
class Manager {
 public:
  virtual ~Manager() = default;

  // Makes and removes an empty cgroup, to show that these limits can be enforced.
  virtual Status trial(const std::string& name, const Limits& limits, const Pause& pause) = 0;
  virtual Result<std::string> place(const std::string& name, const Limits& limits) = 0;
  // Makes the cgroup and moves the process into it.
  virtual Status attach(const std::string& name, const Limits& limits, pid_t pid,
                        const Pause& pause) = 0;
  // Kills all that is in it and removes it. One that is gone is a success.
  virtual Status remove(const std::string& place, const Pause& pause) = 0;
};

// Whether systemd manages this machine, and sees the same process ids as the agent.
bool systemd_runs();
// One transient scope for each worker: on the system bus for root, on the user bus for others.
std::unique_ptr<Manager> make_systemd_manager();
// Folders below the agent's own cgroup.
std::unique_ptr<Manager> make_cgroupfs_manager(NodeProcesses node, bool move_other_processes);

}  // namespace rayenv::cgroup
