// All that makes a worker's process what it is, up to the moment at which it registers.
#pragma once

#include "agent/base/redact.h"
#include "agent/launch/worker_command.h"
#include "agent/warm/inheritance.h"
#include "agent/workers/worker.h"

namespace rayenv::agent {

struct ForkSpec {
  // Fails, with the reason, for a worker that cannot be forked.
  static Result<ForkSpec> of(const WorkerCommand& command, const WorkerLaunch& launch,
                             const WorkerRequest& request, pid_t launcher);

  // Equal for workers that differ only in their ids, and in variables that may not matter.
  std::string family;
  Strings wrapper;  // What runs in front of the interpreter. It may read any variable.
  Strings python;   // The interpreter and its flags.
  Strings args;     // Ray's worker script and its flags.
  Environ variables;
  std::string cwd;
  Strings preload;
  Inheritance inheritance;
  // A plugin that attaches to a process gets one that has a single thread and has done nothing.
  bool runs_ahead = false;
  std::string job_id;
  Redactor redact;
};

}  // namespace rayenv::agent
