// The process attributes that a worker inherits from the raylet, and that a fork must be given.
#pragma once

#include <sys/types.h>

#include <rayenv/files.hpp>

namespace rayenv::agent {

struct Inheritance {
  static Result<Inheritance> of(pid_t launcher);

  uint64_t blocked_signals = 0;  // Bit 0 is signal 1.
  uint64_t ignored_signals = 0;
  uint64_t umask = 0;
  uint64_t open_files = 0;
  std::string cgroup;  // The cgroup v2 path, or "" if the agent is in the same cgroup.
  pid_t group = 0;     // The process group, or 0 if each worker leads its own group.
};

// Ray's resource isolation keeps workers in one cgroup, and the agent in another.
Status move_to_cgroup(pid_t pid, const std::string& cgroup);

// The raylet sets the launcher's score just after the spawn, so only a copy that is made once the
// worker has registered is sure to be final.
Status copy_oom_score_adj(pid_t from, pid_t to);

}  // namespace rayenv::agent
