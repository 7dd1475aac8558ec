#include "agent/check/harness.h"

namespace rayenv::agent {

constexpr auto kHarnessHookTimeout = std::chrono::seconds(60);

Harness::Harness(const fs::path& folder)
    : gcs_("unix:" + (folder / "no-gcs").string(), "", {}),
      store_(folder / "store", {UINT64_MAX}, tasks_, [](const auto&) {}),
      services_{store_,
                idle_work_,
                gcs_,
                {{RAYENV_FACT_NODE_ID, "checknode" + std::to_string(::getpid())},
                 {RAYENV_FACT_NODE_PYTHON, "python3"},
                 {RAYENV_FACT_NODE_PYTHON_VERSION, ""},
                 {RAYENV_FACT_NODE_RAY_VERSION, ""},
                 {RAYENV_FACT_NODE_SESSION_DIR, folder},
                 {RAYENV_FACT_NODE_RAYLET_PID, ""}},
                {},
                kHarnessHookTimeout,
                "check",
                {folder / "runtime_resources"}} {}

Harness::~Harness() {
  idle_work_.stop();
  store_.stop();
  tasks_.wait_until_idle(Clock::time_point::max());
}

Status Harness::load(const fs::path& file, const std::string& options) {
  PluginConfig config;
  config.path = file;
  config.options = options;
  const auto json = Json::parse(options);
  for (const auto& [name, value] : json.items()) config.option_places[name] = "--options";
  RAYENV_ASSIGN(plugin, Plugin::load(config, services_));
  plugin_ = std::move(plugin);
  return {};
}

Harness::Life Harness::new_life() {
  // All ids have the same length, so that no id is a prefix of another.
  const auto number = std::to_string(::getpid()) + "x" + std::to_string(100000 + ++lives_);
  return {{.spec = spec_,
           .runtime_env = spec_,
           .env_id = "checkenv" + number,
           .job_id = "01000000",
           .worker_id = std::string(kWorkerIdPrefix) + number,
           .worker_type = "worker",
           .language = "python"},
          {},
          {}};
}

Status Harness::call(Hook hook, Life& life, bool cancelled) {
  if (hook == Hook::kCreate) life.created = true;
  if (hook == Hook::kCreateForWorker) {
    life.worker = life.env;
    life.has_worker = true;
  }
  if (!plugin_->has(hook) && hook != Hook::kValidate) return {};
  if (hook == Hook::kAttachWorker) {
    RAYENV_ASSIGN(
        pid, spawn({{"sleep", "3600"}, node_environ(), {}}, {-1, STDERR_FILENO, STDERR_FILENO}));
    life.inputs.pid = pid;
    life.process = std::shared_ptr<void>(&life, [pid = pid](void*) { kill_and_reap(pid); });
  }
  const bool for_worker = hook >= Hook::kCreateForWorker;
  auto inputs = life.inputs;
  if (!for_worker) inputs.worker_id = inputs.worker_type = inputs.language = "";
  if (hook == Hook::kUpdateForWorker) inputs.grant = R"({"CPU": 1})";
  const std::stop_source stop;
  inputs.stop = stop.get_token();
  if (cancelled) stop.request_stop();
  const std::jthread timer([&](const std::stop_token& over) {
    if (sleep_for(kHarnessHookTimeout, over)) stop.request_stop();
  });
  return plugin_->call(hook, inputs, for_worker ? life.worker : life.env)
      .context(std::string("in ") + hook_name(hook));
}

Status Harness::start(Life& life, std::optional<Hook> cancelled) {
  for (const auto hook : kStartHooks) {
    RAYENV_TRY(call(hook, life, hook == cancelled));
    if (hook == cancelled) break;
  }
  return {};
}

Status Harness::end(Life& life) {
  life.process = nullptr;
  const auto worker = life.has_worker ? call(Hook::kDeleteForWorker, life) : Status();
  const auto env = life.created ? call(Hook::kDeleteEnv, life) : Status();
  return worker.ok() ? env : worker;
}

}  // namespace rayenv::agent
