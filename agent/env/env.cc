#include "agent/env/env.h"

#include "agent/base/process.h"
#include "agent/plugins/saved_scope.h"

namespace rayenv::agent {
namespace {

Status check_folder(const Edits& edits) {
  std::error_code ignored;
  if (edits.cwd().empty() || fs::is_directory(edits.cwd(), ignored)) return {};
  return error("the working folder " + edits.cwd() + " does not exist");
}

// Fails if the interpreter or wrapper that the edits name does not exist.
Status check_program(const Edits& edits) {
  // A wrapper may look for the interpreter somewhere else, such as on another PATH.
  const auto wrapper = edits.wrapper();
  const auto command = wrapper.empty() ? edits.interpreter() : wrapper;
  if (command.empty()) return {};
  const auto variables = edits.worker_env(node_environ());
  // The file that BASH_ENV names runs first, and may add to PATH.
  const bool is_on_path = command.front().find('/') == std::string::npos;
  if (is_on_path && !lookup(variables, "BASH_ENV").empty()) return {};
  return find_executable(command.front(), variables, edits.cwd())
      .status()
      .context(wrapper.empty() ? "the env's interpreter" : "the env's wrapper");
}

Status check_variables(const Edits& edits) {
  size_t total = 0;
  for (const auto& [name, value] : edits.worker_env(node_environ())) {
    const size_t size = name.size() + 1 + value.size();
    total += size;
    if (size <= kLongestVariable && total <= kAllVariables) continue;
    return error(size > kLongestVariable
                     ? "the variable " + name + " expands to more than the 128KiB that Linux allows"
                     : "the variables take more than the 6MiB that Linux allows in all")
        .hint("put large values in a file in the working_dir");
  }
  return {};
}

Result<std::vector<PluginSpec>> steps_after(const Plugin* done, const std::string& text,
                                            const PluginSet& plugins, const FieldRules& rules) {
  RAYENV_ASSIGN(spec, EnvSpec::parse(text));
  RAYENV_ASSIGN(plan, plan_env(spec, plugins, rules));
  for (const auto& plugin : plugins.in_order()) {
    std::erase_if(plan.steps, [&](const auto& step) { return step.plugin == plugin.get(); });
    if (plugin.get() == done) break;
  }
  return plan.steps;
}

}  // namespace

Status Env::build(CallInputs inputs, const PluginSet& plugins, const FieldRules& rules,
                  const std::function<void(const std::string&)>& on_step) {
  inputs.env_id = spec.id;
  inputs.runtime_env = spec.text;
  scope.redact.add_urls(spec.text);
  const auto run = [&](Hook hook, const PluginSpec& step) -> Status {
    if (inputs.stop.stop_requested()) return {RAYENV_CANCELLED, "the setup was cancelled"};
    if (hook == Hook::kCreate) ++created;
    on_step(step.plugin->name());
    inputs.spec = step.spec;
    auto status = step.plugin->call(hook, inputs, scope);
    create_failed = hook == Hook::kCreate && !status.ok();
    return status;
  };
  for (const auto& step : steps) RAYENV_TRY(run(Hook::kValidate, step));
  while (created < steps.size()) {
    const auto step = steps[created];
    RAYENV_TRY(run(Hook::kCreate, step));
    if (step.plugin->has(Hook::kEnclose)) scope.enclosers.push_back(step);
    scope.fact_owners.erase(RAYENV_FACT_NEW_RUNTIME_ENV);
    const auto rewritten = scope.facts.extract(RAYENV_FACT_NEW_RUNTIME_ENV);
    if (!rewritten) continue;
    inputs.runtime_env = rewritten.mapped();
    const auto later = steps_after(step.plugin, inputs.runtime_env, plugins, rules);
    RAYENV_TRY(later.status().context(step.plugin->name() + " changed the runtime_env"));
    steps.resize(created);
    steps.insert(steps.end(), later->begin(), later->end());
    for (const auto& next : *later) RAYENV_TRY(run(Hook::kValidate, next));
  }
  return {};
}

std::string Env::save() const {
  return pack({{"id", spec.id},
               {"text", spec.text},
               {"fields", spec.fields},
               {"steps", save_steps(steps)},
               {"warm", warm.enabled},
               {"preload", warm.preload},
               {"is_auto", warm.is_auto},
               {"follows_node", warm.follows_node},
               {"scope", save_scope(scope)},
               {"created", created}});
}

Result<Env> Env::load(const std::string& saved, const PluginSet& plugins, Store& store) {
  const auto json = unpack(saved);
  RAYENV_ASSIGN(steps, load_steps(json.at("steps"), plugins));
  RAYENV_ASSIGN(scope, load_scope(json.at("scope"), plugins, store));
  return Env{
      .spec = {json.at("id"), json.at("text"), json.at("fields")},
      .steps = steps,
      .warm = {json.at("warm"), json.at("preload"), json.at("is_auto"), json.at("follows_node")},
      .scope = std::move(scope),
      .created = json.at("created")};
}

Status Env::check() const {
  auto status = check_folder(scope.edits);
  // A program that runs in an enclosure, such as a container, need not exist on the node.
  if (status.ok() && scope.enclosers.empty()) status = check_program(scope.edits);
  if (status.ok()) status = check_variables(scope.edits);
  return {status.code(), scope.redact(status.message())};
}

void Env::destroy(const std::function<void()>& on_deleted) {
  CallInputs inputs{.runtime_env = spec.text, .env_id = spec.id};
  while (created > 0) {
    const auto& step = steps[--created];
    inputs.spec = step.spec;
    if (const auto status = step.plugin->call(Hook::kDeleteEnv, inputs, scope); !status.ok()) {
      log(Level::kError, "deleting env " + spec.id + ": " + status.message());
    }
  }
  on_deleted();
  scope.leases.clear();
  scope.projects.clear();
}

}  // namespace rayenv::agent
