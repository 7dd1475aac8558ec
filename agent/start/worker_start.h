// One request to start a worker.
#pragma once

#include "agent/launch/worker_command.h"
#include "agent/workers/worker.h"

namespace rayenv::agent {

struct WorkerStart {
  WorkerCommand command;
  std::shared_ptr<const Environ> variables;  // Before any plugin's edits.
  std::string job_id;                        // Empty for a worker that has no job yet.
  EnvRef env = {};                           // If null, command.context names the env, if any.
  // The rayenv-launch process that waits to become the worker. It is 0 for a gRPC caller, which
  // starts the process itself and attaches it later.
  pid_t launcher_pid = 0;
  bool is_retry = false;  // An earlier host died during this start.
  Clock::time_point began = Clock::now();
  StartNote note = {.why_plain = "warm start is off on this node"};
};

// The paths that go into workers' commands.
struct StartPaths {
  fs::path launch_socket;
  std::string entry_script;
  std::string ray_jars_dir;
  fs::path projects_root;  // The folder in which working_dir and py_modules are unpacked.
};

}  // namespace rayenv::agent
