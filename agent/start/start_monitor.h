// Follows each start until its worker has registered with the raylet, and reports failed starts.
#pragma once

#include "agent/start/worker_start.h"
#include "agent/workers/registry.h"
#include "agent/workers/start_failures.h"

namespace rayenv::agent {

// If a worker never registers, the raylet waits a minute and tries again: five times, or in Ray
// 2.54 for ever. So when a Python worker cannot start, this class starts a stand-in under the
// worker's id: a plain worker that registers, and then fails its lease with the cause.
class StartMonitor {
 public:
  StartMonitor(StartPaths paths, WorkerRegistry& workers, StartFailures& failures, Tasks& tasks,
               Notifier notifier);

  // Begins to monitor a plain start. `will_report` is true if the worker runs the entry script. Any
  // other worker counts as failed only if it sends a cause.
  void expect(const WorkerStart& start, bool will_report);
  void update_note(const WorkerStart& start);
  // Adds a successful start to the metrics and to the worker's note.
  void record_start(const WorkerStart& start, bool was_forked);
  void on_registered(const std::string& worker_id);
  // Records why the worker's process is about to exit.
  void on_failing(const std::string& worker_id, const std::string& cause);
  // `notices` is what plugins told the driver while they deleted the worker.
  void on_exit(const std::string& worker_id, const Strings& notices);
  // `may_be_slow` is true if the raylet may have killed the process for missing its time-out.
  void on_failed(const WorkerStart& start, const std::string& cause, bool may_be_slow);

  // Ends the stand-ins.
  void stop();

 private:
  struct Pending {
    WorkerStart start;
    bool will_report = false;
    std::string cause = {};
    std::function<void()> when_registered = {};
  };

  std::optional<Pending> take(const std::string& worker_id);
  void start_stand_in(const WorkerStart& start, const std::string& message, bool may_be_slow);

  const StartPaths paths_;
  WorkerRegistry& workers_;
  StartFailures& failures_;
  Tasks& tasks_;
  const Notifier notifier_;
  std::stop_source stop_;
  std::mutex mutex_;                        // Guards pending_.
  std::map<std::string, Pending> pending_;  // By worker id.
};

}  // namespace rayenv::agent
