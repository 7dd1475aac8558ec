#include "agent/host/host.h"

#include <sys/utsname.h>

#include "agent/base/folders.h"
#include "agent/base/installation.h"
#include "agent/base/process.h"
#include "agent/server/grpc_server.h"
#include "agent/server/launch_server.h"
#include "agent/server/raylet_routes.h"

namespace rayenv::agent {
namespace {

constexpr const char* kEntryScript = "_worker_entry.py";
constexpr auto kWorkerGrace = std::chrono::seconds(3);
// When this passes, SIGALRM ends the process and the next start replays what is left.
constexpr unsigned kStopLimitSeconds = 30;

// Where this machine's worker records go. A home folder may be shared by many machines.
Result<fs::path> records_root(const Config& config, const Flags& flags) {
  utsname machine{};
  ::uname(&machine);
  const auto below = fs::path("workers") / machine.nodename;
  const auto usable = [&](const fs::path& cache) -> Result<fs::path> {
    RAYENV_TRY(make_private_folder(cache / below));
    return cache / below;
  };
  if (!config.cache_dir.empty()) {
    auto root = usable(config.cache_dir);
    return root.ok() ? root : root.status().hint("set RAYENV_CACHE_DIR to a folder you may write");
  }
  fs::path cache = lookup(node_environ(), "XDG_CACHE_HOME");
  if (!cache.is_absolute()) cache = fs::path(lookup(node_environ(), "HOME")) / ".cache";
  if (cache.is_absolute()) {
    if (auto root = usable(cache / "rayenv"); root.ok()) return root;
  }
  // Ray's own agent needs no home folder, so neither does this one.
  const auto fallback = fs::path(flags.temp_dir.empty() ? "/tmp" : flags.temp_dir) /
                        ("rayenv-" + std::to_string(::geteuid()));
  RAYENV_TRY(make_private_folder(fallback));
  return usable(fallback);
}

// Whatever an env puts around its workers, they must see Ray's session folder. They need not see
// rayenv's own, so their entry script is copied.
fs::path entry_folder(const Flags& flags) {
  return fs::path(flags.session_dir) / ("rayenv_entry_" + flags.node_id.substr(0, 8));
}

Status copy_entry_script(const Flags& flags) {
  std::error_code ignored;
  fs::create_directory(entry_folder(flags), ignored);
  for (const char* script : {kEntryScript, "_worker_activity.py"}) {
    RAYENV_ASSIGN(text, read_file(installation_root() / script));
    RAYENV_TRY(replace_file(entry_folder(flags) / script, text, 0644));
  }
  return {};
}

// Ray's sockets, logs and spilled objects, the launch socket, and the workers' entry script.
std::vector<Edit> node_mounts(const Flags& flags) {
  std::vector<Edit> mounts;
  for (const auto& folder : {flags.temp_dir, flags.session_dir, flags.socket_dir}) {
    mounts.push_back({"", RAYENV_EDIT_MOUNT, 0, "", folder});
  }
  mounts.push_back({"", RAYENV_EDIT_MOUNT, RAYENV_EDIT_READ_ONLY, "", entry_folder(flags)});
  return mounts;
}

class Host {
 public:
  Host(const Flags& flags, const Config& config, const Credentials& credentials)
      : flags_(flags),
        config_(config),
        gcs_(flags.gcs_address, flags.cluster_id, credentials),
        store_(fs::path(flags.runtime_env_dir) / ("rayenv-" + flags.node_id.substr(0, 8)),
               {config.store_size_bytes, config.own_store_sizes}, tasks_,
               [this](const auto& entry) { evict(entry); }),
        services_{store_,
                  gcs_,
                  {{RAYENV_FACT_NODE_ID, flags.node_id},
                   {RAYENV_FACT_NODE_PYTHON, flags.python},
                   {RAYENV_FACT_NODE_PYTHON_VERSION, flags.python_version},
                   {RAYENV_FACT_NODE_RAY_VERSION, flags.ray_version},
                   {RAYENV_FACT_NODE_SESSION_DIR, flags.session_dir},
                   {RAYENV_FACT_NODE_RAYLET_PID, lookup(node_environ(), "RAY_RAYLET_PID")}},
                  node_mounts(flags),
                  config.worker_hook_timeout},
        envs_(plugins_, {flags.ray_fields, config.unknown_fields_fail}, config.retries, tasks_,
              notifier()),
        workers_({plugins_, records_, tasks_, notifier(), config.worker_hook_timeout}, watcher_),
        routes_(envs_, start_failures_, credentials, flags.node_address, flags.python),
        http_(tasks_, [this](const HttpRequest& request) { return routes_.handle(request); }),
        launch_({fs::path(flags.socket_dir) / kLaunchSocket, entry_folder(flags) / kEntryScript,
                 flags.ray_jars_dir},
                envs_, workers_, start_failures_, tasks_, notifier()),
        grpc_(plugins_, envs_, workers_) {}

  ~Host() {
    ::alarm(kStopLimitSeconds);
    stop_.request_stop();
    http_.stop();
    launch_.stop();
    envs_.stop();
    workers_.stop(kWorkerGrace);
    grpc_.stop();
    tasks_.wait_until_idle(Clock::time_point::max());
    records_.close();
    if (flags_.check) return;
    for (const char* name : {kGrpcSocket, kLaunchSocket}) {
      ::unlink((fs::path(flags_.socket_dir) / name).c_str());
    }
    ::rmdir(flags_.socket_dir.c_str());
  }

  Status load() {
    RAYENV_TRY(open_pidfd(::getpid()).status().hint("rayenv needs Linux 5.3 or later, for pidfds"));
    RAYENV_ASSIGN(root, records_root(config_, flags_));
    if (!flags_.check) RAYENV_TRY(records_.open(root, flags_.node_id));
    return plugins_.load(config_, installation_root() / "plugins", flags_.installed_plugins,
                         services_);
  }

  const PluginSet& plugins() const { return plugins_; }

  Result<uint16_t> listen() {
    auto port = http_.start(flags_.node_address, flags_.port);
    if (port.ok() || flags_.port == 0) return port;
    return port.status().hint("choose another --runtime-env-agent-port, or leave it out");
  }

  Status serve() {
    for (const auto& plugin : plugins_.in_order()) {
      log(Level::kInfo, "plugin " + plugin->name() + " " + plugin->version() + ", priority " +
                            std::to_string(plugin->priority()) + ", from " + plugin->file());
    }
    tasks_.post([this] { records_.replay_orphans(plugins_, stop_.get_token()); });
    RAYENV_TRY(make_private_folder(flags_.socket_dir));
    RAYENV_TRY(copy_entry_script(flags_));
    RAYENV_TRY(launch_.start());
    RAYENV_ASSIGN(port, listen());
    RAYENV_TRY(grpc_.start({flags_.node_id, flags_.gcs_address, flags_.ray_version, flags_.python,
                            fs::path(flags_.socket_dir) / kGrpcSocket, flags_.log_dir, port}));
    log(Level::kInfo, "rayenv " RAYENV_VERSION " serves Ray " + flags_.ray_version + " on port " +
                          std::to_string(port));
    // The raylet starts workers once this file appears, so it comes last.
    return replace_file(fs::path(flags_.session_dir) / ("runtime_env_agent_port_" + flags_.node_id),
                        std::to_string(port), 0644);
  }

 private:
  Notifier notifier() {
    return [this](const std::string& job_id, const std::string& message) {
      if (job_id.empty() || stop_.stop_requested()) return;
      tasks_.post([this, job_id, message] {
        const auto status = gcs_.tell_driver(job_id, "rayenv: " + message);
        if (!status.ok()) log(Level::kWarning, "cannot tell the driver: " + status.message());
      });
    };
  }

  void evict(const Store::Entry& entry) {
    const auto* plugin = plugins_.named(entry.owner);
    if (plugin == nullptr || entry.fetched) return;
    Scope scope;
    const auto status =
        plugin->call(Hook::kEvict, {.entry_key = entry.key, .entry_path = entry.path}, scope);
    if (!status.ok()) log(Level::kWarning, status.message());
  }

  const Flags& flags_;
  const Config& config_;
  std::stop_source stop_;
  Tasks tasks_;
  Gcs gcs_;
  Store store_;
  Services services_;
  PluginSet plugins_;
  WorkerRecords records_;
  EnvManager envs_;
  Watcher watcher_{tasks_};
  WorkerRegistry workers_;
  StartFailures start_failures_;
  RayletRoutes routes_;
  HttpServer http_;
  LaunchServer launch_;
  GrpcServer grpc_;
};

}  // namespace

Status check_host(const Flags& flags) {
  RAYENV_ASSIGN(config, Config::load(node_environ(), flags.only_plugins));
  // Ray may make the token only after this check, and checks its own credentials.
  Host host(flags, config, {});
  RAYENV_TRY(host.load());
  if (flags.port != 0) RAYENV_TRY(host.listen().status());
  if (flags.check_output.empty()) return {};
  return write_file(flags.check_output, serialize_plugins(host.plugins()));
}

Status run_host(const Flags& flags, const std::function<void()>& wait_for_stop) {
  RAYENV_ASSIGN(config, Config::load(node_environ(), flags.only_plugins));
  RAYENV_TRY(start_logging({flags.log_dir, flags.log_filename, flags.rotate_bytes,
                            flags.backup_count, config.log_level}));
  RAYENV_ASSIGN(credentials, Credentials::load(node_environ(), flags.token_auth));
  Host host(flags, config, credentials);
  RAYENV_TRY(host.load());
  RAYENV_TRY(host.serve());
  wait_for_stop();
  log(Level::kInfo, "the node is stopping");
  return {};
}

}  // namespace rayenv::agent
