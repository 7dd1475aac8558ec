// Translates limits to the properties of a systemd unit.
#pragma once

#include "kernel/limits.h"
#include "managers/bus.h"

namespace rayenv::cgroup {

// Returns the properties whose values differ between `limits` and `before`.
Properties properties_of(const Limits& limits, const Limits& before);

}  // namespace rayenv::cgroup
