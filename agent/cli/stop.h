// `rayenv stop`.
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

// Returns the text to print, once every process of the node has gone.
Result<std::string> stop_node(const NodeSelector& selector, bool dry_run);

}  // namespace rayenv::agent
