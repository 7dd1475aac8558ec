// The warm start settings of a runtime_env.
#pragma once

#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv {
class Value;
}

namespace rayenv::agent {

inline constexpr const char* kWarmField = "warm_start";

struct WarmStartSpec {
  // Reads `warm_start`, and Ray's own `preload_modules`.
  static Result<WarmStartSpec> read(const Value& env);

  bool enabled = true;
  Strings preload;
};

}  // namespace rayenv::agent
