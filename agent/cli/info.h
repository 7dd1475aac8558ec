// `rayenv info`.
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

// Returns the values that a driver needs to join the node, as JSON or as shell assignments.
Result<std::string> info_report(const NodeSelector& selector, bool json);

}  // namespace rayenv::agent
