#include "agent/host/host.h"

#include <sys/utsname.h>

#include "agent/base/folders.h"
#include "agent/base/installation.h"
#include "agent/base/process.h"
#include "agent/node/node.h"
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
fs::path records_root(const fs::path& cache_dir) {
  utsname machine{};
  ::uname(&machine);
  return cache_dir / "workers" / machine.nodename;
}

// Whatever an env puts around its workers, they must see Ray's session folder. They need not see
// rayenv's own, so their entry script is copied.
fs::path entry_folder(const Flags& flags) {
  return fs::path(flags.session_dir) / ("rayenv_entry_" + flags.node_id.substr(0, 8));
}

Status copy_entry_script(const Flags& flags) {
  std::error_code ignored;
  fs::create_directory(entry_folder(flags), ignored);
  for (const auto& script : list_folder(installation_root())) {
    if (!script.filename().native().starts_with("_worker_")) continue;
    RAYENV_ASSIGN(text, read_file(script));
    RAYENV_TRY(replace_file(entry_folder(flags) / script.filename(), text, 0644));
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

NodeSettings node_settings(const Flags& flags, const fs::path& cache_dir,
                           const Credentials& credentials) {
  return {.cache_dir = cache_dir,
          .facts = {{RAYENV_FACT_NODE_ID, flags.node_id},
                    {RAYENV_FACT_NODE_PYTHON, flags.python},
                    {RAYENV_FACT_NODE_PYTHON_VERSION, flags.python_version},
                    {RAYENV_FACT_NODE_RAY_VERSION, flags.ray_version},
                    {RAYENV_FACT_NODE_SESSION_DIR, flags.session_dir},
                    {RAYENV_FACT_NODE_RAYLET_PID, lookup(node_environ(), "RAY_RAYLET_PID")}},
          .installed_plugins = flags.installed_plugins,
          .cluster = flags.cluster_id.empty() ? flags.node_id : flags.cluster_id,
          .gcs_address = flags.gcs_address,
          .cluster_id = flags.cluster_id,
          .credentials = credentials,
          .mounts = node_mounts(flags)};
}

class Host {
 public:
  Host(const Flags& flags, const Config& config, const fs::path& cache_dir,
       const Credentials& credentials, const Streams& worker_streams)
      : flags_(flags),
        records_root_(records_root(cache_dir)),
        node_(config, node_settings(flags, cache_dir, credentials)),
        envs_(plugins_, {flags.ray_fields, config.unknown_fields_fail}, config.retries, tasks_,
              notifier()),
        workers_({plugins_, records_, tasks_, notifier(), config.worker_hook_timeout}, watcher_),
        templates_(config.warm_start,
                   {fs::path(flags.socket_dir) / kLaunchSocket, entry_folder(flags) / kEntryScript,
                    worker_streams},
                   tasks_, watcher_, notifier()),
        routes_(envs_, start_failures_, supervisors_, credentials, flags.node_address,
                flags.python),
        http_(tasks_, [this](const HttpRequest& request) { return routes_.handle(request); }),
        launch_({fs::path(flags.socket_dir) / kLaunchSocket, entry_folder(flags) / kEntryScript,
                 flags.ray_jars_dir},
                envs_, workers_, templates_, start_failures_, tasks_, notifier()),
        grpc_(plugins_, envs_, workers_) {}

  ~Host() {
    ::alarm(kStopLimitSeconds);
    stop_.request_stop();
    http_.stop();
    launch_.stop();
    templates_.stop();
    envs_.stop();
    workers_.stop(kWorkerGrace);
    grpc_.stop();
    node_.stop();
    records_.close();
    if (flags_.check) return;
    for (const char* name : {kGrpcSocket, kLaunchSocket}) {
      ::unlink((fs::path(flags_.socket_dir) / name).c_str());
    }
    ::rmdir(flags_.socket_dir.c_str());
  }

  Status load() {
    RAYENV_TRY(open_pidfd(::getpid()).status().hint("rayenv needs Linux 5.3 or later, for pidfds"));
    RAYENV_TRY(make_private_folder(records_root_));
    if (!flags_.check) RAYENV_TRY(records_.open(records_root_, flags_.node_id));
    return node_.load_plugins();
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
    node_.store().sweep();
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
        const auto status = node_.gcs().tell_driver(job_id, "rayenv: " + message);
        if (!status.ok()) log(Level::kWarning, "cannot tell the driver: " + status.message());
      });
    };
  }

  const Flags& flags_;
  const fs::path records_root_;
  std::stop_source stop_;
  Node node_;
  Tasks& tasks_ = node_.tasks();
  const PluginSet& plugins_ = node_.plugins();
  WorkerRecords records_;
  EnvManager envs_;
  Watcher watcher_{tasks_};
  WorkerRegistry workers_;
  Templates templates_;
  StartFailures start_failures_;
  Supervisors supervisors_{node_.gcs(), flags_.node_id};
  RayletRoutes routes_;
  HttpServer http_;
  LaunchServer launch_;
  GrpcServer grpc_;
};

}  // namespace

Status check_host(const Flags& flags) {
  RAYENV_ASSIGN(config, Config::load(node_environ(), flags.only_plugins));
  RAYENV_ASSIGN(cache_dir, find_cache_dir(config, flags.temp_dir));
  // Ray may make the token only after this check, and checks its own credentials.
  Host host(flags, config, cache_dir, {}, {});
  RAYENV_TRY(host.load());
  if (flags.port != 0) RAYENV_TRY(host.listen().status());
  if (flags.check_output.empty()) return {};
  return write_file(flags.check_output, serialize_plugins(host.plugins()));
}

Status run_host(const Flags& flags, const Streams& worker_streams,
                const std::function<void()>& wait_for_stop) {
  RAYENV_ASSIGN(config, Config::load(node_environ(), flags.only_plugins));
  RAYENV_TRY(start_logging({flags.log_dir, flags.log_filename, flags.rotate_bytes,
                            flags.backup_count, config.log_level}));
  RAYENV_ASSIGN(credentials, Credentials::load(node_environ(), flags.token_auth));
  RAYENV_ASSIGN(cache_dir, find_cache_dir(config, flags.temp_dir));
  Host host(flags, config, cache_dir, credentials, worker_streams);
  RAYENV_TRY(host.load());
  RAYENV_TRY(host.serve());
  wait_for_stop();
  log(Level::kInfo, "the node is stopping");
  return {};
}

}  // namespace rayenv::agent
