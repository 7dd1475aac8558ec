// The interface of the two cgroup managers, systemd and cgroupfs. A "trial" is an empty cgroup that
// is created and removed to test whether a manager can enforce some limits.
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

// The error code for a plan that would let the worker escape the node's limits.
inline constexpr rayenv_code kWouldEscape = 100;
// The error code for a memory limit that would stop the whole node if a worker exceeded it.
inline constexpr rayenv_code kWouldStopNode = 110;

// One cgroup, from planning onward. Callers run Group::enforce after each make() and change().
class Plan {
 public:
  virtual ~Plan() = default;

  // Returns the name that the cgroup will have in /proc/PID/cgroup.
  virtual fs::path cgroup() const = 0;
  // Returns text with which Manager::remove can remove the cgroup, even in a later agent.
  virtual std::string place() const = 0;
  // Creates the cgroup and moves the process into it. `pid` is 0 for a trial.
  virtual Result<Group> make(const Limits& limits, pid_t pid, const Pause& pause) = 0;
  // Returns the existing cgroup. Replaces make() after the plugin has restarted.
  virtual Result<Group> find(pid_t pid, const Pause& pause) = 0;
  virtual Status change(const Limits& /*limits*/, const Limits& /*before*/,
                        const Pause& /*pause*/) {
    return {};
  }
  // On v1, moves the worker's processes back into the cgroup in each hierarchy where they are not.
  virtual Status gather(const Group& group, const Limits& limits, pid_t pid) = 0;
  // Sets the weights that divide the node between the workers with a cgroup and all other
  // processes. Weights are preferences, so a failure is ignored.
  virtual void set_shares(const Group& group, const Shares& shares) = 0;
  // Fails if a memory limit on this cgroup or a cgroup below it could stop the whole node.
  virtual Status allows_memory_limit(const Pause& /*pause*/) { return {}; }
  // Returns whether the manager recorded an OOM kill. Used once the cgroup's counters are gone.
  virtual bool ended_for_lack_of_memory(const Pause& /*pause*/) { return false; }
};

struct PlanRequest {
  std::string name;        // Unique on the machine.
  Limits possible_limits;  // Every kind of limit that the cgroup may get.
  bool is_trial = false;
  bool counts_use = true;  // Whether to add controllers that serve only for accounting.
  bool exists = false;     // The cgroup was created before the plugin restarted.
};

// Methods may run concurrently.
class Manager {
 public:
  virtual ~Manager() = default;

  virtual Result<std::unique_ptr<Plan>> plan(const Hierarchy& hierarchy, const PlanRequest& request,
                                             const Pause& pause) = 0;
  // Kills every process in the cgroup and removes the cgroup. Succeeds if it is already gone.
  virtual Status remove(const std::string& place, const Pause& pause) = 0;
};

// Returns whether systemd manages this machine and sees the same process ids as the agent.
bool systemd_runs();
// Returns the cgroup of this user's systemd instance.
fs::path manager_cgroup();
// Returns a manager that creates a transient scope for each worker, on the system bus for root and
// on the user bus for other users. The scopes are in a slice named for `node_name`. systemd does
// not manage cpusets on v1, so `cgroupfs` creates those cgroups.
std::unique_ptr<Manager> make_systemd_manager(Manager& cgroupfs, std::string node_name);
// Returns the cgroup below which the cgroupfs manager puts the workers.
Result<fs::path> parent_for_workers(const Hierarchy& hierarchy, const std::string& controller);
// Returns a manager that creates cgroup folders directly, below the node's own cgroup.
std::unique_ptr<Manager> make_cgroupfs_manager(const NodeProcesses& node,
                                               bool move_other_processes);

}  // namespace rayenv::cgroup
