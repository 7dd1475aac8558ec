// `rayenv info`.
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

// What a driver needs to join the node, as JSON or as a shell's assignments.
Result<std::string> info_report(const NodeSelector& selector, bool json);

}  // namespace rayenv::agent
