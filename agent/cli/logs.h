// `rayenv logs`
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

// Prints the setup logs of a job or an env, or all setup logs if `id` is "", until no matching
// setup is running. With `follow`, continues until the node stops.
Status print_logs(const NodeSelector& selector, const std::string& id, bool follow);

}  // namespace rayenv::agent
