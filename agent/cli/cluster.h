// `rayenv status --cluster`: asks the agent of every live node.
#pragma once

#include "agent/check/checks.h"
#include "agent/cli/discovery.h"

namespace rayenv::agent {

// The report passes if every node answered, whether or not the node runs rayenv.
Result<CheckReport> cluster_report(const NodeSelector& selector, bool json);

}  // namespace rayenv::agent
