// Runs enclose hooks for a process that is not a worker: a setup command or a Ray Client server.
#pragma once

#include "agent/plugins/call.h"

namespace rayenv::agent {

// Runs the scope's enclose hooks with the env and the job of `inputs`, and returns the edits.
Result<Edits> enclose_command(Scope scope, const CallInputs& inputs);

}  // namespace rayenv::agent
