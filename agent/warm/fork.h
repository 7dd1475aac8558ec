// A child of a template, from when it waits for a worker's identity until it has registered.
#pragma once

#include "agent/base/process.h"
#include "agent/warm/fork_spec.h"
#include "agent/workers/registry.h"

namespace rayenv::agent {

struct Fork {
  // Waits until the fork on `connection` is ready for a worker's identity.
  static Result<Fork> receive(UniqueFd connection);

  bool has_ended() const { return ends_within(pidfd, {}); }
  // Returns the memory that the fork does not share with its template.
  uint64_t private_bytes() const;
  // Turns the fork into the worker, and waits until the worker has registered. After a failure, the
  // fork has been killed. `mode` is the entry script's report mode.
  Status become(const ForkSpec& fork_spec, const std::string& mode, const WorkerProcess& launcher,
                std::chrono::milliseconds timeout) const;

  pid_t pid = 0;
  UniqueFd pidfd;
  UniqueFd connection;  // A fork that is not yet a worker exits when this closes.
  Strings reads;        // The variables that the fork read, as patterns for EnvDependencies.
  Strings names;        // See ForkWaiting.
  std::string template_id = {};
  Strings changed = {};  // The variables in which the worker differs from the template.
};

}  // namespace rayenv::agent
