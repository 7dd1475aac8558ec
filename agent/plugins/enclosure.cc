#include "agent/plugins/enclosure.h"

#include "agent/plugins/plugin.h"

namespace rayenv::agent {

Result<Edits> enclose_command(Scope scope, const CallInputs& inputs) {
  for (const auto& [plugin, spec] : std::exchange(scope.enclosers, {})) {
    const CallInputs call{.spec = spec,
                          .runtime_env = inputs.runtime_env,
                          .env_id = inputs.env_id,
                          .job_id = inputs.job_id,
                          .language = inputs.language,
                          .stop = inputs.stop,
                          .log = inputs.log,
                          .notify = inputs.notify};
    RAYENV_TRY(plugin->call(Hook::kEnclose, call, scope));
  }
  return scope.edits;
}

}  // namespace rayenv::agent
