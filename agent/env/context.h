// The forms in which Ray carries an env from the agent's reply to a worker's command line.
#pragma once

#include "agent/plugins/edits.h"

namespace rayenv::agent {

// Returns the handle that the raylet gets in place of a context. The handle is short, since one
// argument holds at most 128 KiB. It also keeps variables out of `ps`, and depends only on the env.
std::string make_handle(const std::string& env_id);
Result<std::string> read_handle(const std::string& handle);

// Returns Ray's own five-key context, for a caller that passes the context to Ray's shim.
std::string stock_context(const Edits& edits, const std::string& python);

}  // namespace rayenv::agent
