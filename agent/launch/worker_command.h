// The command with which the raylet starts a worker.
#pragma once

#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

// The variable in which the entry script is told why its worker may not run.
inline constexpr const char* kRefusalVariable = "RAYENV_REFUSAL";

struct WorkerCommand {
  // Parses `PYTHON setup_worker.py ARG...`, and removes the flags meant for setup_worker.py.
  static Result<WorkerCommand> parse(const Strings& argv);

  // For a Python worker: returns `args` with `entry`, which is the entry script and its flags, in
  // front of the worker's script.
  Strings args_through(const Strings& entry) const;

  std::string python;
  Strings args;
  size_t script_index = 0;  // The script's index in `args`, after Python's own flags.
  std::string context;      // The agent's reply to the raylet. Empty if the worker has no env.
  std::string worker_id;
  std::string language = "python";
  std::string type = "worker";
};

}  // namespace rayenv::agent
