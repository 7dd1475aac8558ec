// A child of a template, from when it waits for a worker's identity until it has registered.
#pragma once

#include "agent/base/process.h"
#include "agent/warm/fork_spec.h"
#include "agent/workers/registry.h"

namespace rayenv::agent {

struct Fork {
  // Waits until the fork at the other end has done what it can ahead of time.
  static Result<Fork> receive(UniqueFd connection);

  bool has_ended() const { return ends_within(pidfd, {}); }
  // Has it become the worker, and waits until it has registered. After a failure it is dead.
  // `mode` is the entry script's.
  Status become(const ForkSpec& fork_spec, const std::string& mode, const WorkerProcess& launcher,
                std::chrono::milliseconds timeout) const;

  pid_t pid = 0;
  UniqueFd pidfd;
  UniqueFd connection;  // Until it is a worker, it exits when this closes.
  Strings reads;        // Patterns, for Reads.
  std::string template_id = {};
  Strings changed = {};  // The variables in which the worker differs from the template.
};

}  // namespace rayenv::agent
