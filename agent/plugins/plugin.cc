#include "agent/plugins/plugin.h"

#include "agent/base/installation.h"
#include "agent/observe/metrics.h"

namespace rayenv::agent {

// The time-out of delete_env and evict, as a multiple of the per-worker hook time-out.
constexpr int kSlowHookFactor = 10;
// In Ray, a Python plugin runs after working_dir, and before Ray's other fields unless its priority
// is above the default. These priorities keep that order.
constexpr int64_t kRaysDefault = 10;
constexpr int64_t kAfterWorkingDir = 6;
constexpr int64_t kAfterRaysFields = 40;

Result<std::unique_ptr<Plugin>> Plugin::load(const PluginConfig& config, const Services& services) {
  auto plugin = std::make_unique<Plugin>(config, services);
  RAYENV_TRY(plugin->open().context("cannot load the plugin " + plugin->file()));
  return plugin;
}

int64_t Plugin::priority() const {
  const auto own = own_priority();
  const auto earliest = !is_python()          ? 0
                        : own <= kRaysDefault ? kAfterWorkingDir
                                              : kAfterRaysFields;
  return config_.priority.value_or(std::max(own, earliest));
}

void Plugin::apply_config(const PluginConfig& section) {
  config_.in_process = section.in_process;
  config_.priority = section.priority;
  config_.options = section.options;
  config_.options_place = section.options_place;
  config_.option_places = section.option_places;
}

Result<std::shared_ptr<Runner>> Plugin::start_runner() const {
  const auto root = installation_root();
  auto command = is_python() ? Strings{services_.node_facts.at(RAYENV_FACT_NODE_PYTHON), "-u",
                                       root / "_bridge/main.py"}
                             : Strings{root / "bin/rayenv-runner"};
  command.push_back(file());
  return Runner::start(command, services_.hook_timeout);
}

Status Plugin::open() {
  if (config_.in_process.value_or(false) && !is_python()) {
    RAYENV_ASSIGN(library, Library::load(config_.path));
    library_ = std::move(library);
  } else {
    RAYENV_ASSIGN(runner, start_runner());
    runner_ = runner;
  }
  description_ = library_ ? library_->description() : runner_->description();
  RAYENV_ASSIGN(declarations, Declarations::read(description_));
  declarations_ = std::move(declarations);
  return {};
}

Status Plugin::start() {
  if (is_python() && config_.in_process == true) {
    return error(config_.options_place + ": a Python plugin cannot run inside the agent")
        .hint("remove plugins." + name() + ".in_process");
  }
  RAYENV_TRY(declarations_.check_options(name(), config_));
  metrics::count_plugin_failures(name(), 0);
  Scope scope;
  const auto status = invoke(runner_.get(), Hook::kInit, {}, scope);
  every_worker_ = scope.every_worker;
  return config_.options_place.empty() ? status : status.context(config_.options_place);
}

Status Plugin::call(Hook hook, const CallInputs& inputs, Scope& scope) const {
  auto status = check_and_invoke(hook, inputs, scope);
  if (!status.ok() && status.code() != RAYENV_CANCELLED) metrics::count_plugin_failures(name());
  return status;
}

Status Plugin::check_and_invoke(Hook hook, const CallInputs& inputs, Scope& scope) const {
  const bool checks_spec = hook == Hook::kValidate && !declarations_.field_schemas.empty();
  // A runner checks the spec itself.
  if (checks_spec && library_) RAYENV_TRY(check_spec(declarations_.field_schemas, inputs.spec));
  if (!has(hook) && !checks_spec) return {};
  log(Level::kDebug,
      name() + ": " + hook_name(hook) + " " + inputs.env_id + " " + inputs.worker_id);
  RAYENV_ASSIGN(process, runner());
  return invoke(process.get(), hook, inputs, scope);
}

Result<std::shared_ptr<Runner>> Plugin::runner() const {
  const auto asked = Clock::now();
  const std::lock_guard lock(mutex_);
  if (!runner_ || runner_->alive()) return runner_;
  // Calls that waited during a failed restart share its error, and do not each restart the runner.
  if (asked > restart_ended_ || restart_outcome_.ok()) {
    restart_outcome_ = restart();
    if (!restart_outcome_.ok()) log(Level::kError, restart_outcome_.message());
    restart_ended_ = Clock::now();
  }
  RAYENV_TRY(restart_outcome_);
  return runner_;
}

Status Plugin::restart() const {
  const auto failed = name() + ": cannot be restarted";
  auto fresh = start_runner();
  RAYENV_TRY(fresh.status().context(failed));
  if ((*fresh)->description() != description_) {
    return error(failed + ": " + file() + " is now another plugin or version")
        .hint("restart the node");
  }
  Scope scope;
  RAYENV_TRY(invoke(fresh->get(), Hook::kInit, {}, scope).context(failed));
  runner_ = *fresh;
  return {};
}

Status Plugin::invoke(Runner* runner, Hook hook, CallInputs inputs, Scope& scope) const {
  const std::stop_source stop;
  const std::stop_callback pass_on(inputs.stop, [&] { stop.request_stop(); });
  inputs.stop = stop.get_token();
  HostCall call(services_, *this, hook, inputs, scope);
  if (runner == nullptr) {
    const auto env = without_setup_number(inputs.env_id);
    const auto title = name() + ": " + hook_name(hook) + (env.empty() ? "" : " for env " + env);
    if (services_.crash_tracker != nullptr) RAYENV_TRY(services_.crash_tracker->check(title));
    const CrashTracker::Running running(services_.crash_tracker, title);
    return call.finish(library_->call(hook, call.abi()));
  }
  const auto code =
      runner->call(HookCall::from_abi(hook, *call.abi()), call.handler(), stop, deadline_of(hook));
  return code.ok() ? call.finish(*code) : code.status().context(name());
}

// The extra second lets the caller's own time-out, if there is one, expire first.
Clock::time_point Plugin::deadline_of(Hook hook) const {
  if (hook == Hook::kValidate || hook == Hook::kCreate) return Clock::time_point::max();
  const bool slow = hook == Hook::kDeleteEnv || hook == Hook::kEvict;
  return Clock::now() + services_.hook_timeout * (slow ? kSlowHookFactor : 1) +
         std::chrono::seconds(1);
}

bool Plugin::has_worker_hooks() const {
  return description_.hooks.lower_bound(Hook::kCreateForWorker) != description_.hooks.end();
}

}  // namespace rayenv::agent
