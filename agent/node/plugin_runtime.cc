#include "agent/node/plugin_runtime.h"

#include "agent/base/folders.h"
#include "agent/base/installation.h"

namespace rayenv::agent {
namespace {

Result<fs::path> prepare_cache_dir(const fs::path& cache) {
  RAYENV_TRY(make_private_folder(store_root(cache)));
  // Use the canonical path, since the store's entries may embed the path of the store.
  std::error_code problem;
  auto real = fs::canonical(cache, problem);
  if (problem) return system_error("cannot use " + cache.string(), problem.value());
  if (real.native().find(':') != std::string::npos) {
    return error("the store cannot be in " + real.string() + ", as PYTHONPATH takes no ':'");
  }
  return real;
}

ProjectSettings project_settings(const Config& config, const NodeSettings& settings) {
  const fs::path session_dir = settings.facts.at(RAYENV_FACT_NODE_SESSION_DIR);
  return {
      settings.resources_dir.empty() ? session_dir / "runtime_resources" : settings.resources_dir,
      config.own_store_sizes};
}

}  // namespace

Result<fs::path> find_cache_dir(const Config& config, const fs::path& temp_dir) {
  if (!config.cache_dir.empty()) {
    auto cache = prepare_cache_dir(config.cache_dir);
    return cache.ok() ? cache
                      : cache.status().hint("set RAYENV_CACHE_DIR to a folder you may write");
  }
  fs::path caches = lookup(node_environ(), "XDG_CACHE_HOME");
  if (!caches.is_absolute()) caches = fs::path(lookup(node_environ(), "HOME")) / ".cache";
  if (caches.is_absolute()) {
    if (auto cache = prepare_cache_dir(caches / "rayenv"); cache.ok()) return cache;
  }
  // Ray's own agent needs no home folder, so fall back to Ray's temporary folder.
  const auto base = lookup(node_environ(), "RAY_TMPDIR");
  const auto ray_temp_dir =
      temp_dir.empty() ? fs::path(base.empty() ? "/tmp" : base) / "ray" : temp_dir;
  const auto fallback = ray_temp_dir / ("rayenv-" + std::to_string(::geteuid()));
  RAYENV_TRY(make_private_folder(fallback));
  return prepare_cache_dir(fallback);
}

NodeSettings offline_settings(const fs::path& cache_dir, const std::string& python,
                              const std::string& installed_plugins) {
  const auto id = new_copy_name();
  return {.cache_dir = cache_dir,
          .facts = {{RAYENV_FACT_NODE_ID, id},
                    {RAYENV_FACT_NODE_PREPARING, "1"},
                    {RAYENV_FACT_NODE_PYTHON, python},
                    {RAYENV_FACT_NODE_PYTHON_VERSION, ""},
                    {RAYENV_FACT_NODE_RAY_VERSION, ""},
                    {RAYENV_FACT_NODE_RAYLET_PID, ""},
                    {RAYENV_FACT_NODE_SESSION_DIR, ""}},
          .installed_plugins = installed_plugins,
          .cluster = id};
}

PluginRuntime::PluginRuntime(const Config& config, const NodeSettings& settings)
    : config_(config),
      installed_plugins_(settings.installed_plugins),
      gcs_(settings.gcs_address, settings.cluster_id, settings.credentials),
      store_(
          store_root(settings.cache_dir), store_sizes(config), tasks_,
          [this](const Stored& entry) { run_evict_hook(entry); }, settings.supervisor),
      services_{store_,
                idle_work_,
                gcs_,
                settings.facts,
                settings.mounts,
                config.worker_hook_timeout,
                settings.cluster,
                project_settings(config, settings),
                settings.crash_tracker,
                settings.supervisor_env_of} {}

PluginRuntime::~PluginRuntime() { stop(); }

Status PluginRuntime::load_plugins() {
  return plugins_.load(config_, installation_root() / "plugins", installed_plugins_, services_);
}

void PluginRuntime::stop() {
  idle_work_.stop();
  store_.stop();
  tasks_.wait_until_idle(Clock::time_point::max());
}

void PluginRuntime::run_evict_hook(const Stored& entry) const {
  const auto* plugin = plugins_.named(entry.owner);
  if (plugin == nullptr || !entry.record || !entry.record->key) return;
  Scope scope;
  const auto status = plugin->call(
      Hook::kEvict, {.entry_key = *entry.record->key, .entry_path = entry.path}, scope);
  if (!status.ok()) log(Level::kWarning, status.message());
}

}  // namespace rayenv::agent
