// The command with which the raylet starts a worker.
#pragma once

#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

// The variable in which the entry script is told why its worker may not run.
inline constexpr const char* kRefusalVariable = "RAYENV_REFUSAL";

struct WorkerCommand {
  // Reads `PYTHON setup_worker.py ARG...`, and takes out what was meant for Ray's shim.
  static Result<WorkerCommand> parse(const Strings& argv);

  // For Python: `args` with the entry script and its flags in front of the worker's script.
  Strings args_through(const Strings& entry) const;

  std::string python;
  Strings args;
  size_t script_index = 0;  // In `args`, after Python's own flags.
  std::string context;      // What the agent replied to the raylet. Empty: the worker has no env.
  std::string worker_id;
  std::string language = "python";
  std::string type = "worker";
};

}  // namespace rayenv::agent
