// runtime_env={"env_vars": {"NAME": "value"}}
#include <rayenv/sdk.hpp>

namespace rayenv {

struct EnvVars {
  static constexpr Info kInfo{
      .name = "env_vars",
      .version = "1.0.0",
      .priority = 2,
      .field_schemas =
          R"({"env_vars": {"type": "object", "additionalProperties": {"type": "string"}}})"};

  Status create(Call& call) const {
    RAYENV_ASSIGN(names, call.spec().keys());
    for (const auto& name : names) {
      RAYENV_ASSIGN(value, call.spec()[name].string());
      RAYENV_TRY(call.set_env(name, value, RAYENV_EDIT_EXPAND));
    }
    return {};
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::EnvVars)
