// The commands that report on a node. Each returns the text to print.
#pragma once

#include "agent/cli/discovery.h"

namespace rayenv::agent {

Result<std::string> status_report(const NodeSelector& selector, bool json);

// With no node running and none selected, lists what a node started now would load.
Result<std::string> plugins_report(const NodeSelector& selector, bool json);

// Returns the values that a driver needs to join the node, as JSON or as shell assignments.
Result<std::string> info_report(const NodeSelector& selector, bool json);

}  // namespace rayenv::agent
