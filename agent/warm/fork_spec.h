// Everything that determines the state of a worker's process until the worker registers.
#pragma once

#include "agent/base/redact.h"
#include "agent/launch/worker_command.h"
#include "agent/warm/inheritance.h"
#include "agent/warm/preload_plan.h"
#include "agent/warm/sources.h"
#include "agent/workers/worker.h"

namespace rayenv::agent {

struct ForkSpec {
  // Fails, with the reason, for a worker that cannot be forked. The result has no preloads.
  static Result<ForkSpec> of(const WorkerCommand& command, const WorkerLaunch& launch,
                             const WorkerRequest& request, pid_t launcher,
                             const fs::path& projects_root);

  // Equal for workers that differ only in ids, `preloads`, `projects`, `layer`, and variables that
  // a template might not read.
  std::string template_key;
  Strings wrapper;  // The command in front of the interpreter. It may read any variable.
  Strings python;   // The interpreter and its flags.
  Strings args;     // Ray's worker script and its flags.
  Environ variables;
  std::string cwd;
  Strings projects;       // The working_dir and py_modules folders at the start of PYTHONPATH.
  Strings layer;          // See RAYENV_FACT_PYTHON_LAYER.
  ModuleNames own_names;  // See names_in(). The folders are `projects` and `layer`.
  bool has_own_metadata = false;  // A project has the metadata of an installed package.
  PreloadPlan preloads;
  Inheritance inheritance;
  // True if a spare fork runs Ray's script up to connect() before it has a worker's identity. False
  // with per-worker plugins, which get a single-threaded process that has done nothing yet.
  bool runs_ahead = false;
  bool has_env = false;
  std::string job_id;
  std::string env_key;  // See ImportHistory.
  Redactor redact;
};

// Returns whether a fork replaces the variable together with the layer.
bool is_layer_variable(const ForkSpec& fork_spec, std::string_view name);

}  // namespace rayenv::agent
