// `rayenv status --cluster`: asks the agent of every live node.
#pragma once

#include "agent/check/checks.h"
#include "agent/cli/discovery.h"

namespace rayenv::agent {

// It passes if every node answered, with or without rayenv.
Result<CheckReport> cluster_report(const NodeSelector& selector, bool json);

}  // namespace rayenv::agent
