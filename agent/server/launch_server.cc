#include "agent/server/launch_server.h"

#include "agent/base/process.h"

namespace rayenv::agent {
namespace {

constexpr std::string_view kNoJob = "ffffffff";

// Ray starts a worker that has an env through bash, which makes PWD name the working folder.
void correct_pwd(Environ& variables, pid_t launcher) {
  std::error_code ignored;
  const auto cwd = fs::read_symlink("/proc/" + std::to_string(launcher) + "/cwd", ignored);
  const fs::path inherited = lookup(variables, "PWD");
  if (cwd.empty() || (inherited.is_absolute() && fs::equivalent(inherited, cwd, ignored))) return;
  variables["PWD"] = cwd;
}

}  // namespace

void LaunchServer::start(UniqueFd listener) {
  listener_.open(std::move(listener), "launch", [this](UniqueFd accepted, pid_t peer) {
    tasks_.post([this, peer, connection = std::make_shared<UniqueFd>(std::move(accepted))] {
      set_timeout(*connection, std::chrono::seconds(30));
      const auto status = serve(*connection, peer);
      if (!status.ok()) (void)send_message(*connection, ErrorMessage{status.message()});
    });
  });
}

Status LaunchServer::serve(UniqueFd& connection, pid_t peer) const {
  RAYENV_ASSIGN(message, receive_json(connection));
  if (has_type<StartRequest>(message)) {
    RAYENV_ASSIGN(request, parse_message<StartRequest>(std::move(message)));
    RAYENV_ASSIGN(reply, start_worker(request, peer));
    return send_message(connection, reply);
  }
  if (has_type<LeaseReport>(message)) {
    RAYENV_ASSIGN(report, parse_message<LeaseReport>(std::move(message)));
    RAYENV_ASSIGN(reply, take_report(report));
    return send_message(connection, reply);
  }
  if (has_type<TemplateLoaded>(message)) {
    RAYENV_ASSIGN(loaded, parse_message<TemplateLoaded>(std::move(message)));
    parts_.templates.on_loaded(loaded, std::move(connection));
    return {};
  }
  if (has_type<ForkCreated>(message)) {
    RAYENV_ASSIGN(fork, parse_message<ForkCreated>(std::move(message)));
    parts_.templates.on_fork(fork, std::move(connection));
    return {};
  }
  if (has_type<WorkerRegistered>(message)) {
    RAYENV_ASSIGN(registered, parse_message<WorkerRegistered>(std::move(message)));
    parts_.monitor.on_registered(registered.worker_id);
  } else if (has_type<StartFailed>(message)) {
    RAYENV_ASSIGN(failed, parse_message<StartFailed>(std::move(message)));
    parts_.monitor.on_failing(failed.worker_id, failed.cause);
  } else if (has_type<LeaseRefused>(message)) {
    RAYENV_ASSIGN(refused, parse_message<LeaseRefused>(std::move(message)));
    parts_.notifier(refused.job_id, to_utf8(refused.cause));
  } else if (has_type<ForkExiting>(message)) {
    parts_.starter.on_fork_exiting(peer);
  } else if (has_type<SlowImport>(message)) {
    RAYENV_ASSIGN(import, parse_message<SlowImport>(std::move(message)));
    parts_.preloads.on_slow_import(import);
  } else if (has_type<StalePreload>(message)) {
    RAYENV_ASSIGN(stale, parse_message<StalePreload>(std::move(message)));
    parts_.preloads.on_stale_preload(stale);
  } else {
    return error("unknown request on the launch socket");
  }
  return send_message(connection, Acknowledgement{});
}

Result<StartReply> LaunchServer::start_worker(const StartRequest& request,
                                              pid_t launcher_pid) const {
  RAYENV_ASSIGN(command, WorkerCommand::parse(request.argv));
  auto variables = parse_environ(request.env);
  if (!command.context.empty()) correct_pwd(variables, launcher_pid);
  const auto job_id = lookup(variables, "RAY_JOB_ID");
  WorkerStart start{.command = std::move(command),
                    .variables = std::make_shared<const Environ>(std::move(variables)),
                    .job_id = job_id == kNoJob ? "" : job_id,
                    .launcher_pid = launcher_pid,
                    .is_retry = request.is_retry};
  const auto launcher = open_pidfd(launcher_pid);
  const auto result = parts_.starter.start(start);
  if (!result.ok()) {
    const bool launcher_has_ended = !launcher.ok() || ends_within(*launcher, {});
    parts_.monitor.on_failed(start, result.status().message(), launcher_has_ended);
    return result.status();
  }
  return StartReply{result->was_forked, result->cwd, result->argv, to_entries(result->variables)};
}

Result<Acknowledgement> LaunchServer::take_report(const LeaseReport& report) const {
  const auto began = Clock::now();
  RAYENV_ASSIGN(worker, parts_.workers.info(report.worker_id));
  const Activity activity{report.idle, report.put_pending_bytes, report.put_total_bytes};
  const auto retire = parts_.workers.update(worker.id, {report.job_id, report.grant, activity});
  if (!retire.ok()) {
    parts_.failures.add(worker.env_id, began, retire.status().message());
    return retire.status();
  }
  parts_.failures.clear(worker.env_id);
  return Acknowledgement{*retire};
}

}  // namespace rayenv::agent
