// `rayenv logs`
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

// Prints the setups of a job or an env, or all for "", until none is under way. With `follow`, it
// goes on until the node stops.
Status print_logs(const NodeSelector& selector, const std::string& id, bool follow);

}  // namespace rayenv::agent
