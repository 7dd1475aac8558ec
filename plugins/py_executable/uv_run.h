// Runs a `uv run` command once for the env, so that workers start with the Python that it chose.
#pragma once

#include <rayenv/call.hpp>

#include "uv_command.h"

namespace rayenv::uv_run {

// Returns false, with no edit made, if each worker has to run the command.
Result<bool> run_once(const Call& call, const UvCommand& command);

}  // namespace rayenv::uv_run
