// The value of `warm_start.preload`, in a runtime_env or in the node's configuration.
#pragma once

#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv {
class Value;
}

namespace rayenv::agent {

struct PreloadSetting {
  static Result<PreloadSetting> read(const Value& value);

  Strings modules;
  bool is_auto = false;
};

// Reads a list of module names, which may be missing.
Result<Strings> read_module_names(const Value& list);
bool is_module_name(const std::string& name);

}  // namespace rayenv::agent
