// Everything that determines the state of a worker's process until the worker registers.
#pragma once

#include "agent/base/redact.h"
#include "agent/launch/worker_command.h"
#include "agent/warm/inheritance.h"
#include "agent/workers/worker.h"

namespace rayenv::agent {

struct ForkSpec {
  // Fails, with the reason, for a worker that cannot be forked.
  static Result<ForkSpec> of(const WorkerCommand& command, const WorkerLaunch& launch,
                             const WorkerRequest& request, pid_t launcher,
                             const fs::path& projects_root);

  // Equal for workers that differ only in ids, in `projects`, and in variables that a template
  // might not read.
  std::string template_key;
  Strings wrapper;  // The command in front of the interpreter. It may read any variable.
  Strings python;   // The interpreter and its flags.
  Strings args;     // Ray's worker script and its flags.
  Environ variables;
  std::string cwd;
  Strings projects;  // The working_dir and py_modules folders at the start of PYTHONPATH.
  Strings preload;
  Inheritance inheritance;
  // True if a spare fork runs Ray's script up to connect() before it has a worker's identity. False
  // with per-worker plugins, which get a single-threaded process that has done nothing yet.
  bool runs_ahead = false;
  std::string job_id;
  Redactor redact;
};

}  // namespace rayenv::agent
