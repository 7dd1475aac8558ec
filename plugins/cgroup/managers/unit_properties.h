// Limits as the properties of a systemd unit.
#pragma once

#include "kernel/limits.h"
#include "managers/bus.h"

namespace rayenv::cgroup {

// Those that differ from `before`.
Properties properties_of(const Limits& limits, const Limits& before);

}  // namespace rayenv::cgroup
