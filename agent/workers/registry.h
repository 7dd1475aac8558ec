// The node's workers by id. The launch server and the gRPC server share this registry.
#pragma once

#include "agent/base/watcher.h"
#include "agent/workers/worker.h"

namespace rayenv::agent {

struct WorkerProcess {
  pid_t pid;
  UniqueFd pidfd;
  bool warm = false;  // The process was forked from a template, so it is not the raylet's child.
};

class WorkerRegistry {
 public:
  // Runs after a dead worker's delete hooks, with the notices that those hooks sent to the driver.
  using ExitHandler = std::function<void(const Strings& notices)>;

  WorkerRegistry(WorkerContext context, Watcher& watcher);

  // Takes over the previous host's workers, and deletes any that have died or were half started.
  void resume(SavedState& saved_state, const std::map<std::string, EnvRef>& envs, Store& store);

  // Safe to repeat. If a hook of create or attach fails, the worker is deleted.
  Result<WorkerLaunch> create(WorkerRequest request);
  // Once this has succeeded, the worker is deleted when its process dies.
  Status attach(const std::string& id, WorkerProcess process, ExitHandler on_exit = {});
  // Returns true if the worker should exit once no task runs.
  Result<bool> update(const std::string& id, const WorkerReport& report);
  // Returns true if an attached worker's process ends within `time`.
  bool ends_soon(const std::string& id, std::chrono::milliseconds time) const;
  // Succeeds for an unknown id.
  Status remove(const std::string& id);

  Result<WorkerInfo> info(const std::string& id) const;
  // Inspects the workers and returns them. The wait is bounded, so a status report is not held up.
  std::vector<WorkerInfo> list();
  // Returns the workers as of their last inspection, without waiting.
  std::vector<WorkerInfo> last_seen() const;
  void note_start(const std::string& id, StartNote note);

  // Refuses new workers and deletes the existing workers. Two kinds of worker get `grace` to exit,
  // and are then killed: a worker with per-worker plugins, which must not outlive what the plugins
  // hold for it, and a forked worker, which the raylet does not kill.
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
    bool is_leftover = false;  // The worker is from the previous host, and is about to be removed.
  };
  using SlotPtr = std::shared_ptr<Slot>;

  Result<SlotPtr> find(const std::string& id) const;
  Status watch(const SlotPtr& slot);
  Status remove(const SlotPtr& slot, Strings* notices = nullptr);
  // Starts an inspection of every worker, and waits up to `timeout` for the inspections.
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
