// The node's workers by id. The launch socket and the gRPC service both lead here.
#pragma once

#include "agent/base/watcher.h"
#include "agent/workers/worker.h"

namespace rayenv::agent {

struct WorkerProcess {
  pid_t pid;
  UniqueFd pidfd;
  bool warm = false;  // It was forked from a template, and so is not the raylet's child.
};

class WorkerRegistry {
 public:
  // Runs after a dead worker's deletes, with what the plugins told the driver in them.
  using ExitHandler = std::function<void(const Strings& notices)>;

  WorkerRegistry(WorkerContext context, Watcher& watcher);

  // Takes over the last host's workers, and deletes those that have died or were half started.
  void resume(SavedState& saved_state, const std::map<std::string, EnvRef>& envs, Store& store);

  // Safe to repeat. If a hook of create or attach fails, the worker is deleted.
  Result<WorkerLaunch> create(WorkerRequest request);
  // From a success on, the process's death deletes the worker.
  Status attach(const std::string& id, WorkerProcess process, ExitHandler on_exit = {});
  // True if the worker should exit once no task runs.
  Result<bool> update(const std::string& id, const WorkerReport& report);
  // For a worker that is attached: whether its process ends within that time.
  bool ends_soon(const std::string& id, std::chrono::milliseconds time) const;
  // An unknown id is a success.
  Status remove(const std::string& id);

  Result<WorkerInfo> info(const std::string& id) const;
  // Inspects the workers first, for as long as that does not hold up a status report.
  std::vector<WorkerInfo> list();
  // The same as of the last inspection, and at once.
  std::vector<WorkerInfo> last_seen() const;
  void note_start(const std::string& id, StartNote note);

  // Refuses new workers and deletes the rest. One that has per-worker plugins gets `grace` to
  // follow its raylet, and is then killed: it must not live on without what they hold for it.
  // So is a forked one, which the raylet does not kill.
  void stop(std::chrono::milliseconds grace);

 private:
  struct Slot {
    Slot(const WorkerContext& context, WorkerRequest request)
        : worker(context, std::move(request)) {}
    Worker worker;
    pid_t pid = 0;  // These three are set once, under mutex_.
    UniqueFd pidfd;
    uint64_t watch = 0;
    ExitHandler on_exit;       // Guarded by mutex_.
    bool is_leftover = false;  // The last host's, and about to be removed.
  };
  using SlotPtr = std::shared_ptr<Slot>;

  Result<SlotPtr> find(const std::string& id) const;
  Status watch(const SlotPtr& slot);
  Status remove(const SlotPtr& slot, Strings* notices = nullptr);
  // Starts an inspection of every worker, and waits for them until the timeout.
  void inspect_all(Clock::duration timeout);
  void keep_inspecting();

  const WorkerContext context_;
  Watcher& watcher_;
  std::stop_source stop_;
  mutable std::mutex mutex_;  // Guards the two below.
  std::map<std::string, SlotPtr> slots_;
  bool inspecting_ = false;
};

}  // namespace rayenv::agent
