// `rayenv stop`.
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

// Stops the node, and returns the text to print once all of the node's processes have exited.
Result<std::string> stop_node(const NodeSelector& selector, bool dry_run);

}  // namespace rayenv::agent
