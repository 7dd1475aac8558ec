#include "agent/host/host.h"

#include <malloc.h>
#include <sys/utsname.h>

#include <cstring>

#include "agent/base/folders.h"
#include "agent/base/installation.h"
#include "agent/base/orphans.h"
#include "agent/base/process.h"
#include "agent/base/process_table.h"
#include "agent/check/findings.h"
#include "agent/dashboard/dashboard.h"
#include "agent/node/plugin_runtime.h"
#include "agent/observe/incidents.h"
#include "agent/raylet/relay.h"
#include "agent/server/grpc_server.h"
#include "agent/server/launch_server.h"

namespace rayenv::agent {
namespace {

constexpr const char* kEntryScript = "_worker/entry.py";
constexpr const char* kSavedRecords = "records";
constexpr const char* kSavedIncidents = "incidents";
constexpr auto kWorkerGrace = std::chrono::seconds(3);
constexpr auto kCleanupInterval = std::chrono::seconds(5);
// If stopping takes longer, SIGALRM ends the process and the next agent runs the remaining deletes.
constexpr unsigned kStopLimitSeconds = 30;

// Returns the folder for this machine's worker records. Many machines may share a home folder.
fs::path records_root(const fs::path& cache_dir) {
  utsname machine{};
  ::uname(&machine);
  return cache_dir / "workers" / machine.nodename;
}

// Returns the folder for a copy of the entry script. Whatever an env wraps its workers in, they
// must be able to see Ray's session folder, but need not see rayenv's installation.
fs::path entry_folder(const Flags& flags) {
  return fs::path(flags.session_dir) / ("rayenv_entry_" + flags.node_id.substr(0, 8));
}

Status copy_entry_script(const Flags& flags) {
  std::error_code ignored;
  const auto package = fs::path(kEntryScript).parent_path();
  fs::create_directories(entry_folder(flags) / package, ignored);
  for (const auto& script : list_folder(installation_root() / package)) {
    if (script.extension() != ".py") continue;
    RAYENV_ASSIGN(text, read_file(script));
    RAYENV_TRY(replace_file(entry_folder(flags) / package / script.filename(), text, 0644));
  }
  return {};
}

// Returns the mounts that every worker needs: Ray's sockets, logs and spilled objects, the launch
// socket, and the entry script.
std::vector<Edit> node_mounts(const Flags& flags) {
  std::vector<Edit> mounts;
  for (const auto& folder : {flags.temp_dir, flags.session_dir, flags.socket_dir}) {
    mounts.push_back({"", RAYENV_EDIT_MOUNT, 0, "", folder});
  }
  mounts.push_back({"", RAYENV_EDIT_MOUNT, RAYENV_EDIT_READ_ONLY, "", entry_folder(flags)});
  return mounts;
}

NodeSettings node_settings(const Flags& flags, const HostSetup& setup, SupervisorLink& supervisor,
                           CrashTracker* crash_tracker, SupervisorLookup supervisor_env_of) {
  return {.cache_dir = setup.cache_dir,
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
          .credentials = setup.credentials,
          .mounts = node_mounts(flags),
          .resources_dir = flags.resources_dir,
          .supervisor = &supervisor,
          .crash_tracker = crash_tracker,
          .supervisor_env_of = std::move(supervisor_env_of)};
}

NodeInfo node_info(const Flags& flags, const HostSetup& setup, uint16_t port) {
  return {flags.node_id,
          flags.gcs_address,
          flags.ray_version,
          fs::path(flags.socket_dir) / kGrpcSocket,
          flags.log_dir,
          port,
          Dashboard::url_of(setup.dashboard_port, flags.node_address)};
}

class Host {
 public:
  Host(const Flags& flags, const HostSetup& setup, HostStart host_start)
      : flags_(flags),
        records_root_(records_root(setup.cache_dir)),
        saved_state_(std::move(host_start.saved_state)),
        supervisor_(std::move(host_start.socket)),
        node_(setup.config, node_settings(flags, setup, supervisor_, host_start.crash_tracker,
                                          [this](const std::string& job_id) {
                                            return supervisor_env_of(job_id);
                                          })),
        envs_(plugins_, {flags.ray_fields, setup.config.unknown_fields_fail}, setup.config.retries,
              tasks_, notifier(), supervisor_, flags.node_address),
        workers_(
            {plugins_, records_, tasks_, notifier(), setup.config.worker_hook_timeout, supervisor_},
            watcher_),
        templates_(setup.config.warm_start,
                   {start_paths_.launch_socket, start_paths_.entry_script, setup.worker_streams},
                   {tasks_, watcher_, node_.gcs(), workers_, preload_notices_}),
        import_history_(setup.cache_dir / "imports"),
        status_{node_info(flags, setup, host_start.port),
                plugins_,
                envs_,
                references_,
                workers_,
                templates_,
                import_history_},
        routes_(status_, open_setups_, start_failures_, submitted_jobs_, mixed_cluster_,
                setup.credentials, flags.node_address, flags.python),
        start_monitor_(start_paths_, workers_, start_failures_, tasks_, notifier()),
        starter_(start_paths_, envs_, workers_, templates_, preloads_, start_monitor_,
                 start_failures_),
        launch_({starter_, start_monitor_, start_failures_, workers_, templates_, preloads_,
                 notifier()},
                tasks_),
        grpc_(status_, starter_, flags.python),
        dashboard_(status_, node_.store(), setup.credentials) {}

  ~Host() {
    ::alarm(kStopLimitSeconds);
    if (is_serving_) supervisor_.report_stopping();
    stop_.request_stop();
    dashboard_.stop();
    relay_.stop();
    open_setups_.stop();
    mixed_cluster_.stop();
    starter_.stop();
    launch_.stop();
    start_monitor_.stop();
    preloads_.stop();
    templates_.stop();
    envs_.stop();
    references_.stop();
    workers_.stop(kWorkerGrace);
    grpc_.stop();
    node_.stop();
    on_incidents_change({});
    if (is_serving_ || saved_state_.death.empty()) records_.close();
    if (!is_serving_) return;
    for (const char* name : {kGrpcSocket, kLaunchSocket}) {
      ::unlink((fs::path(flags_.socket_dir) / name).c_str());
    }
    ::rmdir(flags_.socket_dir.c_str());
  }

  Status load() {
    if (!flags_.check) {
      RAYENV_TRY(records_.open(records_root_, flags_.node_id,
                               std::move(saved_state_.items[kSavedRecords].fd)));
      supervisor_.save(kSavedRecords, "", records_.lock());
      on_incidents_change(
          [this](const std::string& saved) { supervisor_.save(kSavedIncidents, saved); });
    }
    return node_.load_plugins();
  }

  const PluginSet& plugins() const { return plugins_; }

  Status serve(HostSetup& setup, uint16_t port) {
    for (const auto& plugin : plugins_.in_order()) {
      log(Level::kInfo, "plugin " + plugin->name() + " " + plugin->version() + ", priority " +
                            std::to_string(plugin->priority()) + ", from " + plugin->file());
    }
    resume();
    RAYENV_TRY(grpc_.start(std::move(setup.grpc_listener)));
    RAYENV_TRY(dashboard_.start(setup.dashboard_port));
    is_serving_ = true;
    tasks_.post([this] { records_.replay_orphans(plugins_, stop_.get_token()); });
    tasks_.post([this, time = setup.config.register_timeout] { clean_up_periodically(time); });
    tasks_.post([this] { import_history_.remove_expired_files(); });
    node_.store().sweep();
    launch_.start(std::move(setup.launch_listener));
    relay_.start();
    log(Level::kInfo, "rayenv " RAYENV_VERSION " serves Ray " + flags_.ray_version + " on port " +
                          std::to_string(port));
    if (const auto& url = status_.node.dashboard_url; !url.empty())
      log(Level::kInfo, "the dashboard is at " + url);
    // The raylet starts workers once this file appears, so it comes last.
    const auto port_file =
        fs::path(flags_.session_dir) / ("runtime_env_agent_port_" + flags_.node_id);
    if (read_file(port_file).value_or("") == std::to_string(port)) return {};
    return replace_file(port_file, std::to_string(port), 0644);
  }

 private:
  void resume() {
    const auto envs = envs_.resume(saved_state_, node_.store());
    references_.resume(saved_state_, envs);
    workers_.resume(saved_state_, envs, node_.store());
    mixed_cluster_.resume(saved_state_);
    const auto holds = saved_state_.take(kSavedHolds);
    // One of the previous host's holds may lock the cluster's number. Take the number again before
    // the holds are dropped, so that it is never free.
    if (!holds.empty()) (void)node_.store().cluster_number(node_.cluster());
    for (const auto& [name, hold] : holds) supervisor_.drop(kSavedHolds + name);
    saved_state_ = {};
  }

  // Releases the env references that the raylet has leaked. The raylet's latest delete request, for
  // a worker that never registered, comes after `register_timeout`.
  void clean_up_periodically(std::chrono::seconds register_timeout) {
    while (sleep_for(kCleanupInterval, stop_.get_token())) {
      references_.drop_abandoned(
          register_timeout + kCleanupInterval, [this](const std::string& job_id) {
            return !stop_.stop_requested() && node_.gcs().find_job(job_id).value_or({}).is_dead;
          });
      ::malloc_trim(0);  // Otherwise each thread's heap would stay at its peak size.
    }
  }

  // Returns the env id of the job's job supervisor, which is the worker from which the job's driver
  // descends. Returns nullopt if this node has no such worker.
  std::optional<std::string> supervisor_env_of(const std::string& job_id) {
    std::set<std::string> env_ids;
    for (const auto& env : envs_.list()) {
      if (env.starts_job && env.state == "ready") env_ids.insert(env.spec.id);
    }
    if (env_ids.empty()) return std::nullopt;
    const auto job = await_job(node_.gcs(), job_id);
    if (!job.ok() || job->is_dead || job->driver_node != flags_.node_id) return std::nullopt;
    const auto workers = workers_.last_seen();
    for (auto process = Process::read(static_cast<pid_t>(job->driver_pid)); process;
         process = Process::read(process->parent)) {
      const auto worker = std::ranges::find(workers, process->pid, &WorkerInfo::pid);
      if (worker != workers.end() && env_ids.contains(worker->env_id)) return worker->env_id;
    }
    return std::nullopt;
  }

  Notifier notifier() {
    return [this](const std::string& job_id, const std::string& message) {
      if (job_id.empty() || stop_.stop_requested()) return;
      tasks_.post([this, job_id, message] {
        const auto status = node_.gcs().tell_driver(job_id, "rayenv: " + message);
        if (!status.ok())
          log(Level::kWarning,
              "cannot notify the driver of job " + job_id + ": " + status.message());
      });
    };
  }

  const Flags& flags_;
  const fs::path records_root_;
  std::stop_source stop_;
  bool is_serving_ = false;
  SavedState saved_state_;
  SupervisorLink supervisor_;
  PluginRuntime node_;
  const StartPaths start_paths_{fs::path(flags_.socket_dir) / kLaunchSocket,
                                entry_folder(flags_) / kEntryScript, flags_.ray_jars_dir,
                                node_.projects_root()};
  Tasks& tasks_ = node_.tasks();
  const PluginSet& plugins_ = node_.plugins();
  WorkerRecords records_;
  EnvManager envs_;
  EnvReferences references_{envs_, supervisor_};
  Watcher watcher_{tasks_};
  WorkerRegistry workers_;
  PreloadNotices preload_notices_{notifier()};
  Templates templates_;
  ImportHistory import_history_;
  Preloads preloads_{templates_, import_history_, preload_notices_, tasks_};
  StartFailures start_failures_;
  SubmittedJobs submitted_jobs_{node_.gcs()};
  OpenSetups open_setups_{{node_.gcs(), flags_.node_id}, tasks_};
  MixedCluster mixed_cluster_{node_.gcs(),       flags_.node_id, plugins_,
                              flags_.ray_fields, tasks_,         supervisor_};
  const NodeStatus status_;
  RayletRoutes routes_;
  RayletRelay relay_{supervisor_, routes_, tasks_};
  StartMonitor start_monitor_;
  WorkerStarter starter_;
  LaunchServer launch_;
  GrpcServer grpc_;
  Dashboard dashboard_;
};

}  // namespace

Result<HttpPort> open_raylet_port(const Flags& flags) {
  auto port = HttpPort::open(flags.node_address, flags.port);
  if (port.ok() || flags.port == 0) return port;
  return port.status().hint("choose another --runtime-env-agent-port, or leave it out");
}

Result<HostSetup> HostSetup::make(const Flags& flags) {
  RAYENV_TRY(open_pidfd(::getpid()).status().hint("rayenv needs Linux 5.3 or later, for pidfds"));
  RAYENV_ASSIGN(config, Config::load(node_environ(), flags.only_plugins));
  RAYENV_ASSIGN(cache_dir, find_cache_dir(config, flags.temp_dir));
  RAYENV_TRY(make_private_folder(records_root(cache_dir)));
  HostSetup setup{config, {}, cache_dir};
  // Only the check at a node's start is given the node's address. Other checks leave the
  // dashboard's port alone, since a running node may be using the port.
  if (!flags.check || !flags.node_address.empty()) {
    RAYENV_ASSIGN(port, Dashboard::open_port(config.dashboard));
    setup.dashboard_port = std::move(port);
  }
  // A check loads no credentials: Ray may create the token later, and does its own check.
  if (flags.check) return setup;
  RAYENV_ASSIGN(credentials, Credentials::load(node_environ(), flags.token_auth));
  setup.credentials = credentials;
  RAYENV_TRY(make_private_folder(flags.socket_dir));
  RAYENV_TRY(copy_entry_script(flags));
  RAYENV_ASSIGN(listener, listen_on(fs::path(flags.socket_dir) / kLaunchSocket));
  setup.launch_listener = std::move(listener);
  RAYENV_ASSIGN(grpc_listener, listen_on(fs::path(flags.socket_dir) / kGrpcSocket));
  setup.grpc_listener = std::move(grpc_listener);
  return setup;
}

Status check_host(const Flags& flags) {
  RAYENV_ASSIGN(setup, HostSetup::make(flags));
  Host host(flags, setup, {UniqueFd(), {}});
  RAYENV_TRY(host.load());
  if (flags.port != 0) RAYENV_TRY(open_raylet_port(flags).status());
  // _attach/raylet_command.py reads this line, from the check that precedes the raylet's start.
  const auto& warm = setup.config.warm_start;
  if (!flags.node_address.empty() && warm.enabled && !warm.preload.modules.empty()) {
    std::puts("has preloads");
  }
  if (flags.check_output.empty()) return {};
  if (!flags.diagnose) return write_file(flags.check_output, serialize_plugins(host.plugins()));
  auto findings = diagnose(host.plugins());
  if (const auto port = Dashboard::open_port(setup.config.dashboard).status(); !port.ok()) {
    // A running node may be using the port, so a port in use is only a warning.
    const bool is_taken = port.message().find(std::strerror(EADDRINUSE)) != std::string::npos;
    findings.push_back(
        Finding::of("dashboard", is_taken ? Level::kWarning : Level::kError, port.message(), ""));
  }
  return write_file(flags.check_output, to_json_text(findings));
}

Status run_host(const Flags& flags, HostSetup& setup, HostStart host_start,
                const std::function<void()>& wait_for_stop) {
  const auto port = host_start.port;
  const auto death = host_start.saved_state.death;
  const auto logging = start_logging({flags.log_dir, flags.log_filename, flags.rotate_bytes,
                                      flags.backup_count, setup.config.log_level});
  if (death.empty()) RAYENV_TRY(logging);
  if (!death.empty()) {
    log(Level::kError, "the last host " + death + "; a new host process takes over");
    restore_incidents(host_start.saved_state.items[kSavedIncidents].value);
    note_incident({"agent", "the process that hosts the plugins " + death + ", and was replaced"});
  }
  if (const auto count = kill_orphans()) {
    log(Level::kInfo, "killed " + std::to_string(count) + " processes that a dead agent had left");
  }
  Host host(flags, setup, std::move(host_start));
  RAYENV_TRY(host.load());
  if (auto status = host.serve(setup, port); !status.ok()) {
    // Unwinding would delete the workers, which the next host can still serve.
    log(Level::kError, status.message());
    std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
    ::_exit(1);
  }
  wait_for_stop();
  log(Level::kInfo, "the node is stopping");
  return {};
}

}  // namespace rayenv::agent
