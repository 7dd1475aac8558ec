// Preferences that a cgroup's files accept, but on which the machine does not act.
#pragma once

#include "kernel/group.h"

namespace rayenv::cgroup {

// A warning for each.
Strings idle_preferences(const Group& group, const Limits& limits);

}  // namespace rayenv::cgroup
