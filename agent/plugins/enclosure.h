// Encloses what is not a worker: a setup command, or Ray Client's server.
#pragma once

#include "agent/plugins/call.h"

namespace rayenv::agent {

// Runs the scope's enclose hooks with the env and the job of `inputs`, and gives the edits.
Result<Edits> enclose_command(Scope scope, const CallInputs& inputs);

}  // namespace rayenv::agent
