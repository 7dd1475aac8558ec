// Reads the two fields, from a job's env or from the operator's options.
#pragma once

#include <rayenv/value.hpp>

#include "policy/policy.h"

namespace rayenv::cgroup {

// A field that is missing asks for nothing. `node_cpus` bounds a cpuset.
Result<Limits> read_limits(const Value& field, const CpuSet& node_cpus);
// A key that is missing keeps its value in `control`.
Result<ResourceControl> read_resource_control(const Value& field, ResourceControl control);

}  // namespace rayenv::cgroup
