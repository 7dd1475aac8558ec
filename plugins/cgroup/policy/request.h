// Parses the fields `cgroup` and `resource_control`, from a job's env or the operator's options.
#pragma once

#include <rayenv/value.hpp>

#include "policy/policy.h"

namespace rayenv::cgroup {

// Returns no limits if the field is missing. A cpuset must lie within `node_cpus`.
Result<Limits> read_limits(const Value& field, const CpuSet& node_cpus);
// A key that is missing keeps its value in `control`.
Result<ResourceControl> read_resource_control(const Value& field, ResourceControl control);

}  // namespace rayenv::cgroup
