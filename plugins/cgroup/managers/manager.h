// The two ways to make a cgroup.
#pragma once

#include <functional>
#include <memory>

#include "kernel/group.h"
#include "kernel/hierarchy.h"
#include "kernel/node_processes.h"
#include "policy/shares.h"

namespace rayenv::cgroup {

// Sleeps for a moment, and fails if the hook has been cancelled.
using Pause = std::function<Status()>;

// The code of a plan that would take the worker out from under the node's limits.
inline constexpr rayenv_code kWouldEscape = 100;
// The code of a memory limit that would end the whole node when a worker passed it.
inline constexpr rayenv_code kWouldStopNode = 110;

// One cgroup, from before it is made. Group::enforce follows each make and change.
class Plan {
 public:
  virtual ~Plan() = default;

  // What it will be called in /proc/PID/cgroup.
  virtual fs::path cgroup() const = 0;
  // Text from which the manager can remove it, even in a later agent.
  virtual std::string place() const = 0;
  // Makes the cgroup and moves the process into it. A trial has no process.
  virtual Result<Group> make(const Limits& limits, pid_t pid, const Pause& pause) = 0;
  // The same for one that was made before the plugin restarted.
  virtual Result<Group> find(pid_t pid, const Pause& pause) = 0;
  virtual Status change(const Limits& /*limits*/, const Limits& /*before*/,
                        const Pause& /*pause*/) {
    return {};
  }
  // Brings in those of the worker's processes that one of v1's hierarchies has elsewhere.
  virtual Status gather(const Group& group, const Limits& limits, pid_t pid) = 0;
  // Sets the weights that divide the node between all workers with a cgroup and the rest. These are
  // preferences, so a failure is ignored.
  virtual void set_shares(const Group& group, const Shares& shares) = 0;
  // Fails if a memory limit on this cgroup, or on one below it, could end the whole node.
  virtual Status allows_memory_limit(const Pause& /*pause*/) { return {}; }
  // For a cgroup that has gone with its counters.
  virtual bool ended_for_lack_of_memory(const Pause& /*pause*/) { return false; }
};

struct PlanRequest {
  std::string name;  // Unique on the machine.
  Limits reach;      // Every kind of limit that it may get.
  bool is_trial = false;
  bool counts_use = true;  // Whether it also wants the controllers that only count.
  bool exists = false;     // It was made before the plugin restarted.
};

// Methods may run concurrently.
class Manager {
 public:
  virtual ~Manager() = default;

  virtual Result<std::unique_ptr<Plan>> plan(const Hierarchy& hierarchy, const PlanRequest& request,
                                             const Pause& pause) = 0;
  // Kills all that is in it and removes it. One that is gone is a success.
  virtual Status remove(const std::string& place, const Pause& pause) = 0;
};

// Whether systemd manages this machine, and sees the same process ids as the agent.
bool systemd_runs();
// The cgroup of the systemd that this user talks to.
fs::path manager_cgroup();
// One transient scope for each worker: on the system bus for root, on the user bus for others.
// The scopes are in a slice named for `node_name`. systemd leaves v1's cpusets alone, so those come
// from `cgroupfs`.
std::unique_ptr<Manager> make_systemd_manager(Manager& cgroupfs, std::string node_name);
// The cgroup below which cgroupfs puts the workers.
Result<fs::path> parent_for_workers(const Hierarchy& hierarchy, const std::string& controller);
// Folders below the node's own cgroup.
std::unique_ptr<Manager> make_cgroupfs_manager(const NodeProcesses& node,
                                               bool move_other_processes);

}  // namespace rayenv::cgroup
