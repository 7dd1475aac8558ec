// Finds preferences that a cgroup's files accept but that have no effect on this machine.
#pragma once

#include "kernel/group.h"

namespace rayenv::cgroup {

// Returns a warning for each preference in `limits` that has no effect.
Strings ineffective_preferences(const Group& group, const Limits& limits);

}  // namespace rayenv::cgroup
