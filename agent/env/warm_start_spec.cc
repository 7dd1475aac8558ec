#include "agent/env/warm_start_spec.h"

#include <rayenv/value.hpp>

namespace rayenv::agent {

Result<WarmStartSpec> WarmStartSpec::read(const Value& env) {
  WarmStartSpec warm_spec;
  const auto field = env[kWarmField];
  if (field.json().is_object()) {
    RAYENV_TRY(field.only_keys({"preload"}));
    if (field["preload"].present()) {
      RAYENV_ASSIGN(setting, PreloadSetting::read(field["preload"]));
      warm_spec = {.preload = setting.modules, .is_auto = setting.is_auto, .follows_node = false};
    }
  } else if (field.json().is_boolean()) {
    warm_spec.enabled = field.json().get<bool>();
  } else if (field.present()) {
    return field.expected(R"(true, false or a dict like {"preload": ["pandas"]})");
  }
  RAYENV_ASSIGN(more, read_module_names(env["preload_modules"]));
  append(warm_spec.preload, more);
  return warm_spec;
}

}  // namespace rayenv::agent
