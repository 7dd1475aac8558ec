#include "agent/start/worker_starter.h"

#include <thread>

#include "agent/base/process.h"
#include "agent/env/context.h"
#include "agent/observe/metrics.h"

namespace rayenv::agent {
namespace {

constexpr size_t kExitingForksPerCpu = 5;
// About as long as a start takes under Ray's own agent.
constexpr auto kLongestWaitForExits = std::chrono::seconds(1);

Result<UniqueFd> duplicate(const UniqueFd& original) {
  UniqueFd copy(::fcntl(original.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return system_error("cannot copy a descriptor");
  return copy;
}

// Returns the entry script's argument that lists what the worker has to report.
std::string report_mode(const WorkerLaunch& launch) {
  if (!launch.wants_grants) return "job";
  Strings words{"grants"};
  if ((launch.follows & RAYENV_FOLLOW_TASKS) != 0) words.emplace_back("tasks");
  if ((launch.follows & RAYENV_FOLLOW_PUTS) != 0) words.emplace_back("puts");
  return join(words, ",");
}

// Returns the index of the script among Python's arguments. With -c or -m there is no script.
std::optional<size_t> find_script(const Strings& args) {
  for (size_t i = 0; i < args.size(); ++i) {
    const auto& arg = args[i];
    if (!arg.starts_with('-')) return i;
    if (arg == "--") return i + 1 < args.size() ? std::optional(i + 1) : std::nullopt;
    if (arg.starts_with("--")) {
      if (arg == "--check-hash-based-pycs") ++i;
      continue;
    }
    // Each of these options takes the rest of the word as its value, or else the next word.
    const auto option = arg.find_first_of("cmWX");
    if (option == std::string::npos) continue;
    if (arg[option] == 'c' || arg[option] == 'm') break;
    if (option + 1 == arg.size()) ++i;
  }
  return std::nullopt;
}

// Runs `work`, and adds its duration to `total`.
template <class Work>
auto timed(Clock::duration& total, const Work& work) {
  const auto began = Clock::now();
  auto result = work();
  total += Clock::now() - began;
  return result;
}

}  // namespace

WorkerStarter::WorkerStarter(StartPaths paths, EnvManager& envs, WorkerRegistry& workers,
                             Templates& templates, Preloads& preloads, StartMonitor& monitor,
                             StartFailures& failures)
    : paths_(std::move(paths)),
      envs_(envs),
      workers_(workers),
      templates_(templates),
      preloads_(preloads),
      monitor_(monitor),
      failures_(failures),
      exiting_forks_(kExitingForksPerCpu * std::max(1U, std::thread::hardware_concurrency())) {}

Result<StartResult> WorkerStarter::start(WorkerStart& start) {
  const auto& command = start.command;
  if (start.is_retry && was_forked_by_previous_host(start)) return StartResult{.was_forked = true};
  std::optional<WorkerProcess> launcher;
  if (start.launcher_pid != 0) {
    RAYENV_ASSIGN(pidfd, open_pidfd(start.launcher_pid));
    launcher = {start.launcher_pid, std::move(pidfd)};
  }

  // Find the setup that the agent's reply to the raylet named.
  if (!command.context.empty()) {
    RAYENV_ASSIGN(setup_id, read_handle(command.context));
    RAYENV_ASSIGN(env, envs_.find(setup_id));
    start.env = env;
  }

  // Run create_for_worker, wrap_worker and enclose, which edit the launch.
  const WorkerRequest request{command.worker_id,   start.job_id, command.type,
                              command.language,    start.env,    start.variables,
                              launcher.has_value()};
  RAYENV_ASSIGN(launch, timed(start.note.in_hooks, [&] { return workers_.create(request); }));

  // Run attach_worker on the worker's process: a fork if possible, or else the launcher.
  bool uses_entry_script = false;
  if (launcher) {
    RAYENV_ASSIGN(was_forked, try_fork(start, request, launch, *launcher));
    if (was_forked) return StartResult{.was_forked = true};
    if (command.language == "python" && command.type == "worker") {
      preloads_.on_plain_start(start.job_id, start.env, start.note.why_plain);
    }
    // A worker that no plugin touches starts exactly as under stock Ray.
    uses_entry_script = command.language == "python" && (start.env || launch.has_plugins);
    RAYENV_TRY(attach_launcher(start, std::move(*launcher), uses_entry_script));
  }

  return StartResult{.argv = worker_argv(command, launch, uses_entry_script),
                     .variables = launch.edits.worker_env(*start.variables),
                     .cwd = launch.edits.cwd(),
                     .follows = launch.follows};
}

// When the host dies, a fork exits at once unless the fork has received its worker's identity.
bool WorkerStarter::was_forked_by_previous_host(const WorkerStart& start) {
  const auto& id = start.command.worker_id;
  const auto worker = workers_.info(id);
  if (!worker.ok() || !worker->warm) return false;
  if (workers_.ends_soon(id, std::chrono::seconds(2))) {
    (void)workers_.remove(id);
    return false;
  }
  (void)copy_oom_score_adj(start.launcher_pid, worker->pid);
  return true;
}

Result<bool> WorkerStarter::try_fork(WorkerStart& start, const WorkerRequest& request,
                                     WorkerLaunch& launch, const WorkerProcess& launcher) {
  if (!templates_.settings().enabled) return false;
  const auto& id = request.id;
  // The previous host may have attached the launcher, and that host's templates have ended.
  if (start.is_retry) {
    start.note.why_plain = "the agent's host was replaced during the worker's start";
    log(Level::kInfo, "worker " + id + " starts plainly, as " + start.note.why_plain);
    return false;
  }
  if (workers_.info(id).value_or({}).pid != 0) return false;
  auto fork_spec = ForkSpec::of(start.command, launch, request, launcher.pid, paths_.projects_root);
  const auto fork = timed(start.note.for_template, [&] {
    if (fork_spec.ok()) exiting_forks_.wait_for_room(kLongestWaitForExits, stop_.get_token());
    return fork_spec.ok() ? preloads_.take(*fork_spec, request.env, launcher.pidfd)
                          : fork_spec.status();
  });
  if (fork.status().code() == RAYENV_CANCELLED) {
    // The raylet has timed the launcher out, and its next worker goes on waiting for the preloads.
    (void)workers_.remove(id);
    return true;
  }
  auto pidfd = fork.ok() ? duplicate(fork->pidfd) : fork.status();
  if (!pidfd.ok()) {
    start.note.why_plain =
        (request.env ? request.env->scope.redact : Redactor())(pidfd.status().message());
    log(Level::kDebug, "worker " + id + " starts plainly: " + start.note.why_plain);
    return false;
  }
  auto status = timed(start.note.in_hooks, [&] {
    return workers_.attach(id, {fork->pid, std::move(*pidfd), true});
  });
  if (!status.ok() && !fork->has_ended()) return status;
  if (status.ok()) {
    status = fork->become(*fork_spec, report_mode(launch), launcher, templates_.settings().timeout);
  }
  status = {status.code(), fork_spec->redact(status.message())};
  templates_.record_outcome(*fork, status);
  if (status.ok()) {
    if (request.env && !launch.wants_grants) failures_.clear(request.env->spec.id);
    monitor_.record_start(start, /*was_forked=*/true);
    return true;
  }
  start.note.why_plain = "forking failed: " + status.message();
  log(Level::kWarning, "worker " + id + " starts plainly, as " + start.note.why_plain);
  (void)workers_.remove(id);
  RAYENV_ASSIGN(again, workers_.create(request));
  launch = std::move(again);
  return false;
}

Status WorkerStarter::attach_launcher(WorkerStart& start, WorkerProcess launcher,
                                      bool uses_entry_script) {
  const auto& id = start.command.worker_id;
  monitor_.expect(start, uses_entry_script);
  const auto on_exit = [this, id](const Strings& notices) { monitor_.on_exit(id, notices); };
  RAYENV_TRY(timed(start.note.in_hooks,
                   [&] { return workers_.attach(id, std::move(launcher), on_exit); }));
  monitor_.update_note(start);
  if (!uses_entry_script) metrics::count_start(metrics::Start::kPlain);
  log(Level::kDebug, "starting worker " + id + " as process " + std::to_string(start.launcher_pid));
  return {};
}

Strings WorkerStarter::worker_argv(const WorkerCommand& command, const WorkerLaunch& launch,
                                   bool uses_entry_script) const {
  const auto& edits = launch.edits;
  if (command.language != "python") {
    auto argv = edits.wrapper();
    if (command.language == "java") {
      Strings entries;
      for (const auto& folder : edits.class_path()) append(entries, {folder + "/*", folder});
      // With no folder, the class path ends in ':', which adds the working folder, as in Ray.
      append(argv, {"java", "-cp", paths_.ray_jars_dir + "/*:" + join(entries, ":")});
    }
    append(argv, command.args);
    return argv;
  }
  auto args = command.args;
  if (const auto index = find_script(args)) {
    const auto script = args.begin() + static_cast<std::ptrdiff_t>(*index);
    if (!edits.entrypoint().empty()) *script = edits.entrypoint();
    if (uses_entry_script) {
      args.insert(script, {paths_.entry_script, paths_.launch_socket, report_mode(launch)});
    }
  }
  auto argv = edits.python_command(command.python);
  append(argv, args);
  return argv;
}

}  // namespace rayenv::agent
