// What the raylet gives the process that it starts, and a fork must get some other way.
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
  std::string cgroup;  // Under cgroup v2, and only if it is not the agent's.
  pid_t group = 0;     // 0: each worker leads its own.
};

// Ray's resource isolation keeps workers in one cgroup, and the agent in another.
Status move_to_cgroup(pid_t pid, const std::string& cgroup);

// The raylet sets the launcher's score just after the spawn, so only a copy that is made once the
// worker has registered is sure to be final.
Status copy_oom_score_adj(pid_t from, pid_t to);

}  // namespace rayenv::agent
