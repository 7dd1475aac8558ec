// The variables with which operators already configure Ray's own agent.
#pragma once

#include "agent/config/config.h"

namespace rayenv::agent {

inline constexpr const char* kRaysList = "RAY_RUNTIME_ENV_PLUGINS";

// Reads the retries, the cache sizes and the list of Python plugins.
Status read_ray_variables(const Environ& variables, Config& config);

}  // namespace rayenv::agent
