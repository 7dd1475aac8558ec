// The forms in which Ray carries an env from the agent's reply to a worker's command line.
#pragma once

#include "agent/plugins/edits.h"

namespace rayenv::agent {

// What the raylet gets. It is short, since one argument holds at most 128 KiB, it keeps variables
// out of `ps`, and it depends on the env alone.
std::string make_handle(const std::string& env_id);
Result<std::string> read_handle(const std::string& handle);

// Ray's own five-key context, for a caller that passes it to Ray's shim.
std::string stock_context(const Edits& edits, const std::string& python);

}  // namespace rayenv::agent
