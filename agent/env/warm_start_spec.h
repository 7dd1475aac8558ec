// The warm start settings of a runtime_env.
#pragma once

#include "agent/config/preload_setting.h"

namespace rayenv::agent {

inline constexpr const char* kWarmField = "warm_start";

struct WarmStartSpec {
  // Reads `warm_start`, and Ray's own `preload_modules`.
  static Result<WarmStartSpec> read(const Value& env);

  bool enabled = true;
  Strings preload = {};
  bool is_auto = false;
  bool follows_node = true;  // The env has no `warm_start.preload`, so the node's setting applies.
};

}  // namespace rayenv::agent
