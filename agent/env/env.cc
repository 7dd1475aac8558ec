#include "agent/env/env.h"

#include "agent/base/process.h"

namespace rayenv::agent {
namespace {

Status check_folder(const Edits& edits) {
  std::error_code ignored;
  if (edits.cwd().empty() || fs::is_directory(edits.cwd(), ignored)) return {};
  return error("the working folder " + edits.cwd() + " does not exist");
}

}  // namespace

Status Env::build(CallInputs inputs, const std::function<void(const std::string&)>& on_step) {
  inputs.env_id = spec.id;
  inputs.runtime_env = spec.text;
  for (const auto hook : {Hook::kValidate, Hook::kCreate}) {
    for (const auto& step : steps) {
      if (inputs.stop.stop_requested()) return {RAYENV_CANCELLED, "the setup was cancelled"};
      on_step(step.plugin->name());
      inputs.spec = step.spec;
      if (hook == Hook::kCreate) ++created;
      const auto status = step.plugin->call(hook, inputs, scope);
      create_failed = hook == Hook::kCreate && !status.ok();
      RAYENV_TRY(status);
      if (hook == Hook::kCreate && step.plugin->has(Hook::kEnclose))
        scope.enclosers.push_back(step);
    }
  }
  // What runs inside an enclosure need not exist on the node.
  const auto status = scope.enclosers.empty() ? check_launchable(scope.edits, node_environ())
                                              : check_folder(scope.edits);
  return {status.code(), scope.redact(status.message())};
}

void Env::destroy() {
  CallInputs inputs{.runtime_env = spec.text, .env_id = spec.id};
  while (created > 0) {
    const auto& step = steps[--created];
    inputs.spec = step.spec;
    if (const auto status = step.plugin->call(Hook::kDeleteEnv, inputs, scope); !status.ok()) {
      log(Level::kError, "deleting env " + spec.id + ": " + status.message());
    }
  }
  scope.leases.clear();
}

Status check_launchable(const Edits& edits, const Environ& base) {
  RAYENV_TRY(check_folder(edits));
  // A wrapper may look for the interpreter somewhere else, such as on another PATH.
  const auto wrapper = edits.wrapper();
  const auto command = wrapper.empty() ? edits.interpreter() : wrapper;
  if (command.empty()) return {};
  return find_executable(command.front(), edits.worker_env(base), edits.cwd())
      .status()
      .context(wrapper.empty() ? "the env's interpreter" : "the env's wrapper");
}

}  // namespace rayenv::agent
