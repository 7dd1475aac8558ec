#include "agent/server/launch_server.h"

#include <rayenv/quantity.hpp>
#include <thread>

#include "agent/base/process.h"
#include "agent/env/context.h"
#include "agent/observe/incidents.h"
#include "agent/observe/metrics.h"

namespace rayenv::agent {
namespace {

constexpr std::string_view kNoJob = "ffffffff";
constexpr size_t kLongestCause = 16384;
constexpr size_t kExitingForksPerCpu = 5;
// About what a start takes under Ray's own agent.
constexpr auto kLongestWaitForExits = std::chrono::seconds(1);

Result<UniqueFd> duplicate(const UniqueFd& original) {
  UniqueFd copy(::fcntl(original.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return system_error("cannot copy a descriptor");
  return copy;
}

// The entry script's argument: what the worker has to report.
std::string report_mode(const WorkerLaunch& launch) {
  if (!launch.wants_grants) return "job";
  Strings words{"grants"};
  if ((launch.follows & RAYENV_FOLLOW_TASKS) != 0) words.emplace_back("tasks");
  if ((launch.follows & RAYENV_FOLLOW_PUTS) != 0) words.emplace_back("puts");
  return join(words, ",");
}

// Ray starts a worker that has an env through bash, which makes PWD name the working folder.
void correct_pwd(Environ& variables, pid_t launcher) {
  std::error_code ignored;
  const auto cwd = fs::read_symlink("/proc/" + std::to_string(launcher) + "/cwd", ignored);
  const fs::path inherited = lookup(variables, "PWD");
  if (cwd.empty() || (inherited.is_absolute() && fs::equivalent(inherited, cwd, ignored))) return;
  variables["PWD"] = cwd;
}

// Adds the time of the work to `total`.
template <class Work>
auto timed(Clock::duration& total, const Work& work) {
  const auto began = Clock::now();
  auto result = work();
  total += Clock::now() - began;
  return result;
}

}  // namespace

LaunchServer::LaunchServer(LaunchSettings settings, EnvManager& envs, WorkerRegistry& workers,
                           Templates& templates, StartFailures& failures, Tasks& tasks,
                           Notifier notifier)
    : settings_(std::move(settings)),
      envs_(envs),
      workers_(workers),
      templates_(templates),
      failures_(failures),
      tasks_(tasks),
      notifier_(std::move(notifier)),
      exiting_forks_(kExitingForksPerCpu * std::max(1U, std::thread::hardware_concurrency())) {}

void LaunchServer::start(UniqueFd listener) {
  listener_.open(std::move(listener), "launch", [this](UniqueFd connection, pid_t peer) {
    tasks_.post([this, peer, held = std::make_shared<UniqueFd>(std::move(connection))] {
      serve(std::move(*held), peer);
    });
  });
}

void LaunchServer::stop() {
  stop_.request_stop();
  listener_.close();
  const std::lock_guard lock(mutex_);
  starts_.clear();
}

void LaunchServer::serve(UniqueFd connection, pid_t peer) {
  set_timeout(connection, std::chrono::seconds(30));
  const auto request = receive_message(connection);
  if (request.ok() && templates_.adopt(*request, connection)) return;
  const auto reply = request.ok() ? answer(*request, peer) : request.status();
  (void)send_message(connection, reply.ok() ? *reply : Strings{"error", reply.status().message()});
}

Result<Strings> LaunchServer::answer(const Strings& request, pid_t peer) {
  const auto is = [&](const char* verb, size_t size) {
    return request[0] == verb && request.size() == size;
  };
  if (request[0] == "start" || request[0] == "restart") return start_worker(request, peer);
  if (is("grant", 7)) return take_report(request);
  if (is("ready", 2)) {
    const auto start = take_start(request[1]);
    if (start && start->reports) note_registered(*start, false);
    if (start && start->when_registered) start->when_registered();
  } else if (is("failed", 3)) {
    const std::lock_guard lock(mutex_);
    if (starts_.contains(request[1])) starts_.at(request[1]).cause = request[2];
  } else if (is("exiting", 1)) {
    exiting_forks_.add(peer);
  } else if (is("refused", 3)) {
    notifier_(request[1], to_utf8(request[2]));
  } else {
    return error("unknown request on the launch socket");
  }
  return Strings{"ok"};
}

Result<Strings> LaunchServer::take_report(const Strings& request) {
  const auto began = Clock::now();
  const auto number = [&](size_t i) { return std::strtoull(request[i].c_str(), nullptr, 10); };
  RAYENV_ASSIGN(worker, workers_.info(request[1]));
  const auto retire =
      workers_.update(worker.id, {request[2], request[3], {number(4) != 0, number(5), number(6)}});
  if (!retire.ok()) {
    failures_.add(worker.env_id, began, retire.status().message());
    return retire.status();
  }
  failures_.clear(worker.env_id);
  return *retire ? Strings{"ok", "retire"} : Strings{"ok"};
}

Result<Strings> LaunchServer::start_worker(const Strings& request, pid_t pid) {
  RAYENV_ASSIGN(stock, unpack_command(request, 1));
  RAYENV_ASSIGN(command, WorkerCommand::parse(stock.argv));
  if (request[0] == "restart" && was_forked(command.worker_id, pid)) return Strings{"forked"};
  auto variables = parse_environ(stock.env);
  if (!command.context.empty()) correct_pwd(variables, pid);
  const auto env = std::make_shared<const Environ>(std::move(variables));
  const auto job_id = lookup(*env, "RAY_JOB_ID");
  Start start{command, env, job_id == kNoJob ? "" : job_id};
  start.is_repeated = request[0] == "restart";
  const auto launcher = open_pidfd(pid);
  auto reply = prepare(start, pid);
  if (!reply.ok()) {
    take_start(command.worker_id);
    const bool may_be_slow = !launcher.ok() || ends_within(*launcher, {});
    start_stand_in(start, reply.status().message(), may_be_slow);
  }
  return reply;
}

// When its host dies, a fork exits at once unless it has been given its identity.
bool LaunchServer::was_forked(const std::string& worker_id, pid_t launcher) {
  const auto worker = workers_.info(worker_id);
  if (!worker.ok() || !worker->warm) return false;
  if (workers_.ends_soon(worker_id, std::chrono::seconds(2))) {
    (void)workers_.remove(worker_id);
    return false;
  }
  (void)copy_oom_score_adj(launcher, worker->pid);
  return true;
}

Result<Strings> LaunchServer::prepare(Start& start, pid_t pid) {
  const auto& command = start.command;
  const auto& id = command.worker_id;
  RAYENV_ASSIGN(pidfd, open_pidfd(pid));
  if (!command.context.empty()) {
    RAYENV_ASSIGN(env_id, read_handle(command.context));
    RAYENV_ASSIGN(env, envs_.find(env_id));
    start.runtime_env = env;
  }
  const WorkerRequest request{
      id, start.job_id, command.type, command.language, start.runtime_env, start.env, true};
  WorkerProcess launcher{pid, std::move(pidfd)};
  RAYENV_ASSIGN(launch, timed(start.note.in_hooks, [&] { return workers_.create(request); }));
  // The last host may have attached the launcher itself, and its templates have gone with it.
  if (templates_.enabled() && start.is_repeated) {
    start.note.why_plain = "the agent's host was replaced during its start";
    log(Level::kInfo, "worker " + id + " starts plainly, as " + start.note.why_plain);
  } else if (templates_.enabled() && workers_.info(id).value_or({}).pid == 0) {
    RAYENV_ASSIGN(forked, try_fork(start, request, launch, launcher));
    if (forked) {
      note_registered(start, true);
      return Strings{"forked"};
    }
  }
  // A worker that no plugin touches starts exactly as under stock Ray.
  const bool reports = command.language == "python" && (start.runtime_env || launch.has_plugins);
  start.reports = reports;
  {
    const std::lock_guard lock(mutex_);
    starts_.insert_or_assign(id, start);
  }
  const auto when_gone = [this, id](const Strings& notices) { on_exit(id, notices); };
  RAYENV_TRY(timed(start.note.in_hooks,
                   [&] { return workers_.attach(id, std::move(launcher), when_gone); }));
  {
    const std::lock_guard lock(mutex_);
    if (starts_.contains(id)) starts_.at(id).note = start.note;
  }
  workers_.note_start(id, start.note);
  if (!reports) metrics::count_start(metrics::Start::kPlain);
  log(Level::kDebug, "starting worker " + id + " as process " + std::to_string(pid));
  return pack_command(
      {"ok", launch.edits.cwd()},
      {worker_argv(command, launch, reports), to_entries(launch.edits.worker_env(*start.env))});
}

Result<bool> LaunchServer::try_fork(Start& start, const WorkerRequest& request,
                                    WorkerLaunch& launch, const WorkerProcess& launcher) {
  const auto& id = request.id;
  const auto fork_spec = ForkSpec::of(start.command, launch, request, launcher.pid);
  const auto fork = timed(start.note.for_template, [&] {
    if (fork_spec.ok()) exiting_forks_.wait_for_room(kLongestWaitForExits, stop_.get_token());
    return fork_spec.ok() ? templates_.take(*fork_spec, launcher.pidfd) : fork_spec.status();
  });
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
    status = fork->become(*fork_spec, report_mode(launch), launcher, templates_.timeout());
  }
  status = {status.code(), fork_spec->redact(status.message())};
  templates_.settle(*fork, status);
  if (status.ok() && request.env && !launch.wants_grants) failures_.clear(request.env->spec.id);
  if (status.ok()) return true;
  start.note.why_plain = "its fork failed: " + status.message();
  log(Level::kWarning, "worker " + id + " starts plainly, as " + start.note.why_plain);
  (void)workers_.remove(id);
  RAYENV_ASSIGN(again, workers_.create(request));
  launch = std::move(again);
  return false;
}

Strings LaunchServer::worker_argv(const WorkerCommand& command, const WorkerLaunch& launch,
                                  bool reports) const {
  const auto& edits = launch.edits;
  if (command.language != "python") {
    auto argv = edits.wrapper();
    if (command.language == "java") {
      Strings entries;
      for (const auto& folder : edits.class_path()) append(entries, {folder + "/*", folder});
      // With no folder this ends in ':', which puts the working folder on the path, as Ray does.
      append(argv, {"java", "-cp", settings_.ray_jars_dir + "/*:" + join(entries, ":")});
    }
    append(argv, command.args);
    return argv;
  }
  const Strings entry{settings_.entry_script, settings_.socket, report_mode(launch)};
  return launch.python_argv(command.python, command.args, reports ? entry : Strings());
}

std::optional<LaunchServer::Start> LaunchServer::take_start(const std::string& worker_id) {
  const std::lock_guard lock(mutex_);
  auto node = starts_.extract(worker_id);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

void LaunchServer::note_registered(const Start& start, bool warm) {
  const auto kind = warm ? metrics::Start::kWarm : metrics::Start::kPlain;
  const auto time = Clock::now() - start.began;
  metrics::count_start(kind);
  metrics::time_start(kind, time);
  auto note = start.note;
  note.time = time;
  if (warm) note.why_plain.clear();
  workers_.note_start(start.command.worker_id, std::move(note));
}

void LaunchServer::on_exit(const std::string& worker_id, const Strings& notices) {
  const auto start = take_start(worker_id);
  if (!start || (!start->reports && start->cause.empty())) return;
  Strings causes = notices;
  if (!start->cause.empty()) {
    causes.push_back(start->runtime_env ? start->runtime_env->scope.redact(start->cause)
                                        : Redactor()(start->cause));
  }
  if (causes.empty()) {
    causes.emplace_back(
        "it gave no reason, but raylet.err in the node's logs has its output\nhint: a wrapper or "
        "the interpreter may have exited, a memory limit may be too low for Python, or it may have "
        "been slower than Ray's worker_register_timeout_seconds");
  }
  const std::chrono::duration<double> life = Clock::now() - start->began;
  start_stand_in(*start,
                 "its process ended before it registered, after " + format_number(life.count(), 1) +
                     " s: " + join(causes, "\n"),
                 start->cause.empty());
}

void LaunchServer::start_stand_in(const Start& start, const std::string& cause, bool may_be_slow) {
  const auto& command = start.command;
  const auto message = to_utf8("worker " + short_id(command.worker_id) +
                               " could not start: " + cause.substr(0, kLongestCause));
  const bool is_python = command.language == "python";
  // Before any report of the failure, so that a request which follows the report is refused.
  if (!is_python && start.runtime_env && !may_be_slow) {
    failures_.add_last(start.runtime_env->spec.id, message);
  }
  log(Level::kError, message);
  if (stop_.stop_requested()) return;
  metrics::count_start(metrics::Start::kFailed);
  note_incident({"worker", message, start.runtime_env ? start.runtime_env->spec.id : "",
                 command.worker_id, start.job_id});
  if (!is_python) return notifier_(start.job_id, message);
  const auto count_failure = [this, message, began = start.began,
                              env_id = start.runtime_env ? start.runtime_env->spec.id : ""] {
    failures_.add(env_id, began, message);
  };
  Start replacement{command, start.env, start.job_id};
  // The raylet accepts a stand-in only within the worker's time-out, which shows that the start was
  // not just slow. Ray alone decides how often a slow start is tried.
  if (may_be_slow) {
    replacement.when_registered = count_failure;
  } else {
    count_failure();
  }
  ProcessSpec stand_in{{command.python}, *start.env, {}};
  append(stand_in.argv, command.args_through({settings_.entry_script, settings_.socket, "job"}));
  stand_in.env[kRefusalVariable] = message;
  {
    const std::lock_guard lock(mutex_);
    starts_.insert_or_assign(command.worker_id, std::move(replacement));
  }
  tasks_.post([this, stand_in, message, id = command.worker_id] {
    (void)run_process(stand_in, stop_.get_token(), [](std::string_view) {});
    // The raylet turns away a stand-in for a worker that it has given up on.
    if (const auto unheard = take_start(id)) notifier_(unheard->job_id, message);
  });
}

}  // namespace rayenv::agent
