#include "agent/start/start_monitor.h"

#include <rayenv/quantity.hpp>

#include "agent/base/process.h"
#include "agent/observe/incidents.h"
#include "agent/observe/metrics.h"

namespace rayenv::agent {

constexpr size_t kLongestCause = 16384;

StartMonitor::StartMonitor(StartPaths paths, WorkerRegistry& workers, StartFailures& failures,
                           Tasks& tasks, Notifier notifier)
    : paths_(std::move(paths)),
      workers_(workers),
      failures_(failures),
      tasks_(tasks),
      notifier_(std::move(notifier)) {}

void StartMonitor::expect(const WorkerStart& start, bool will_report) {
  const std::lock_guard lock(mutex_);
  pending_.insert_or_assign(start.command.worker_id, Pending{start, will_report});
}

void StartMonitor::update_note(const WorkerStart& start) {
  const auto& id = start.command.worker_id;
  workers_.note_start(id, start.note);
  const std::lock_guard lock(mutex_);
  if (pending_.contains(id)) pending_.at(id).start.note = start.note;
}

void StartMonitor::on_registered(const std::string& worker_id) {
  const auto pending = take(worker_id);
  if (pending && pending->will_report) record_start(pending->start, /*was_forked=*/false);
  if (pending && pending->when_registered) pending->when_registered();
}

void StartMonitor::on_failing(const std::string& worker_id, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (pending_.contains(worker_id)) pending_.at(worker_id).cause = cause;
}

void StartMonitor::on_exit(const std::string& worker_id, const Strings& notices) {
  const auto pending = take(worker_id);
  if (!pending || (!pending->will_report && pending->cause.empty())) return;
  const auto& start = pending->start;
  Strings causes = notices;
  if (!pending->cause.empty()) {
    causes.push_back((start.env ? start.env->scope.redact : Redactor())(pending->cause));
  }
  if (causes.empty()) {
    causes.emplace_back(
        "the process gave no reason, but its output is in raylet.err in the node's logs\nhint: a "
        "wrapper or the interpreter may have exited, a memory limit may be too low for Python, or "
        "the start may have taken longer than Ray's worker_register_timeout_seconds");
  }
  const auto seconds = format_number(in_seconds(Clock::now() - start.began), 1);
  on_failed(
      start,
      "the process ended before it registered, after " + seconds + " s: " + join(causes, "\n"),
      pending->cause.empty());
}

void StartMonitor::on_failed(const WorkerStart& start, const std::string& cause, bool may_be_slow) {
  const auto& id = start.command.worker_id;
  take(id);
  const auto message =
      to_utf8("worker " + short_id(id) + " could not start: " + cause.substr(0, kLongestCause));
  const bool is_python = start.command.language == "python";
  // The failure is recorded before it is reported, so that a request after the report is refused.
  if (!is_python && start.env && !may_be_slow) failures_.add_final(start.env->spec.id, message);
  log(Level::kError, message);
  if (stop_.stop_requested()) return;
  metrics::count_start(metrics::Start::kFailed);
  note_incident({"worker", message, start.env ? start.env->spec.id : "", id, start.job_id});
  if (!is_python) return notifier_(start.job_id, message);
  start_stand_in(start, message, may_be_slow);
}

void StartMonitor::start_stand_in(const WorkerStart& start, const std::string& message,
                                  bool may_be_slow) {
  const auto& command = start.command;
  const auto count_failure = [this, message, began = start.began,
                              env_id = start.env ? start.env->spec.id : ""] {
    failures_.add(env_id, began, message);
  };
  Pending stand_in{{command, start.variables, start.job_id}};
  // The raylet accepts a stand-in only within the worker's time-out, so a registered stand-in shows
  // that the start was not just slow. Ray alone decides how often a slow start is retried.
  if (may_be_slow) {
    stand_in.when_registered = count_failure;
  } else {
    count_failure();
  }
  ProcessSpec process{{command.python}, *start.variables, {}};
  append(process.argv, command.args_through({paths_.entry_script, paths_.launch_socket, "job"}));
  process.env[kRefusalVariable] = message;
  {
    const std::lock_guard lock(mutex_);
    pending_.insert_or_assign(command.worker_id, std::move(stand_in));
  }
  tasks_.post([this, process, message, id = command.worker_id] {
    (void)run_process(process, stop_.get_token(), [](std::string_view) {});
    // The raylet rejects a stand-in for a worker that has timed out, so tell the driver directly.
    if (const auto unregistered = take(id)) notifier_(unregistered->start.job_id, message);
  });
}

std::optional<StartMonitor::Pending> StartMonitor::take(const std::string& worker_id) {
  const std::lock_guard lock(mutex_);
  auto node = pending_.extract(worker_id);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

void StartMonitor::record_start(const WorkerStart& start, bool was_forked) {
  const auto kind = was_forked ? metrics::Start::kWarm : metrics::Start::kPlain;
  const auto time = Clock::now() - start.began;
  metrics::count_start(kind);
  metrics::time_start(kind, time);
  auto note = start.note;
  note.time = time;
  if (was_forked) note.why_plain.clear();
  workers_.note_start(start.command.worker_id, std::move(note));
}

void StartMonitor::stop() {
  stop_.request_stop();
  const std::lock_guard lock(mutex_);
  pending_.clear();
}

}  // namespace rayenv::agent
