#include "agent/workers/registry.h"

#include <csignal>
#include <future>

#include "agent/base/process.h"

namespace rayenv::agent {
namespace {

constexpr const char* kSavedProcesses = "process/";
constexpr auto kInspectEvery = std::chrono::seconds(2);
constexpr auto kInspectHeadStart = std::chrono::milliseconds(10);
constexpr auto kRoundTimeout = std::chrono::seconds(1);
constexpr auto kListTimeout = std::chrono::seconds(3);

}  // namespace

WorkerRegistry::WorkerRegistry(WorkerContext context, Watcher& watcher)
    : context_(std::move(context)), watcher_(watcher) {}

void WorkerRegistry::resume(SavedState& saved_state, const std::map<std::string, EnvRef>& envs,
                            Store& store) {
  auto processes = saved_state.take(kSavedProcesses);
  for (const auto& [id, kept] : saved_state.take(kSavedWorkers)) {
    const auto slot = std::make_shared<Slot>(context_, Worker::saved_request(kept.value, envs));
    slot->is_leftover = !slot->worker.resume(kept.value, store);
    slot->pid = slot->worker.info().pid;
    if (auto process = processes.extract(id)) slot->pidfd = std::move(process.mapped().fd);
    if (slot->pid != 0 && (!slot->pidfd || ends_within(slot->pidfd, {}))) slot->is_leftover = true;
    {
      const std::lock_guard lock(mutex_);
      slots_[id] = slot;
    }
    if (slot->is_leftover || (slot->pid != 0 && !watch(slot).ok())) {
      context_.tasks.post([this, slot] { (void)remove(slot); });
    } else if (slot->worker.has_hook(Hook::kInspectWorker)) {
      // The inspection tells the new host's plugins about the worker.
      context_.tasks.post([slot] { slot->worker.inspect(); });
    }
  }
  for (const auto& [id, process] : processes) context_.supervisor.drop(kSavedProcesses + id);
}

Result<WorkerLaunch> WorkerRegistry::create(WorkerRequest request) {
  if (request.id.empty()) return error("worker_id must not be empty");
  RAYENV_TRY(check_id("worker_id", request.id));
  RAYENV_TRY(check_id("job_id", request.job_id));
  if (const auto old = find(request.id); old.ok() && (*old)->is_leftover) (void)remove(*old);
  const auto fresh = std::make_shared<Slot>(context_, std::move(request));
  const auto wanted = fresh->worker.info();
  SlotPtr slot;
  {
    const std::lock_guard lock(mutex_);
    if (stop_.stop_requested()) return error("the node is stopping");
    slot = slots_.try_emplace(wanted.id, fresh).first->second;
  }
  if (slot->worker.info().env_id != wanted.env_id) {
    return error("worker " + wanted.id + " exists with another env")
        .hint("delete that worker first");
  }
  auto launch = slot->worker.create();
  if (!launch.ok()) (void)remove(slot);
  return launch;
}

Status WorkerRegistry::attach(const std::string& id, WorkerProcess process, ExitHandler on_exit) {
  const pid_t pid = process.pid;
  RAYENV_ASSIGN(slot, find(id));
  {
    const std::lock_guard lock(mutex_);
    if (slot->pid != 0 && slot->pid != pid) return error("worker " + id + " has another process");
    if (on_exit) slot->on_exit = std::move(on_exit);
    if (slot->worker.info().pid == pid) return {};
    if (slot->pid == pid) return error("worker " + id + " is still being attached");
    slot->pid = pid;
    slot->pidfd = std::move(process.pidfd);
    context_.supervisor.save(kSavedProcesses + id, "", slot->pidfd);
  }
  auto status = ends_within(slot->pidfd, {}) ? error("the worker's process has already ended")
                                             : slot->worker.attach(pid, process.warm);
  if (status.ok()) status = watch(slot);
  if (!status.ok()) (void)remove(slot);
  return status;
}

Status WorkerRegistry::watch(const SlotPtr& slot) {
  const std::lock_guard lock(mutex_);
  RAYENV_ASSIGN(number, watcher_.when_readable(slot->pidfd.get(), [this, slot] {
    Strings notices;
    (void)remove(slot, &notices);
    std::unique_lock later(mutex_);
    const auto on_exit = std::move(slot->on_exit);
    later.unlock();
    if (on_exit) on_exit(notices);
  }));
  slot->watch = number;
  if (!std::exchange(inspecting_, true)) {
    context_.tasks.post([this] { keep_inspecting(); });
  }
  return {};
}

Result<bool> WorkerRegistry::update(const std::string& id, const WorkerReport& report) {
  RAYENV_TRY(check_id("job_id", report.job_id));
  RAYENV_ASSIGN(slot, find(id));
  return slot->worker.update(report);
}

// Each inspection starts when the previous inspection has ended or has run for kInspectHeadStart.
// So quick inspections share a thread, and a slow inspection does not hold up the others.
void WorkerRegistry::inspect_all(Clock::duration timeout) {
  std::unique_lock lock(mutex_);
  const auto slots = slots_;
  lock.unlock();
  const auto deadline = Clock::now() + timeout;
  std::vector<std::future<void>> inspections;
  for (const auto& [id, slot] : slots) {
    if (!slot->worker.has_hook(Hook::kInspectWorker)) continue;
    const auto task =
        std::make_shared<std::packaged_task<void()>>([held = slot] { held->worker.inspect(); });
    inspections.push_back(task->get_future());
    context_.tasks.post([task] { (*task)(); });
    inspections.back().wait_until(std::min(deadline, Clock::now() + kInspectHeadStart));
  }
  for (const auto& inspection : inspections) inspection.wait_until(deadline);
}

void WorkerRegistry::keep_inspecting() {
  while (sleep_for(kInspectEvery, stop_.get_token())) {
    std::unique_lock lock(mutex_);
    const auto slots = slots_;
    inspecting_ = !slots.empty();
    lock.unlock();
    if (slots.empty()) return;
    inspect_all(kRoundTimeout);
    for (const auto& [id, slot] : slots) slot->worker.sample();
  }
}

bool WorkerRegistry::ends_soon(const std::string& id, std::chrono::milliseconds time) const {
  const auto slot = find(id);
  return !slot.ok() || (*slot)->is_leftover || ends_within((*slot)->pidfd, time);
}

Status WorkerRegistry::remove(const std::string& id) {
  const auto slot = find(id);
  return slot.ok() ? remove(*slot) : Status();
}

Status WorkerRegistry::remove(const SlotPtr& slot, Strings* notices) {
  auto status = slot->worker.remove(notices);
  const std::lock_guard lock(mutex_);
  watcher_.cancel(slot->watch);
  const auto listed = slots_.find(slot->worker.info().id);
  if (listed != slots_.end() && listed->second == slot) {
    if (slot->pidfd) context_.supervisor.drop(kSavedProcesses + listed->first);
    slots_.erase(listed);
  }
  return status;
}

Result<WorkerRegistry::SlotPtr> WorkerRegistry::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  if (const auto slot = slots_.find(id); slot != slots_.end()) return slot->second;
  return Status(RAYENV_NOT_FOUND, "there is no worker " + to_utf8(id));
}

Result<WorkerInfo> WorkerRegistry::info(const std::string& id) const {
  RAYENV_ASSIGN(slot, find(id));
  return slot->worker.info();
}

std::vector<WorkerInfo> WorkerRegistry::list() {
  inspect_all(kListTimeout);
  return last_seen();
}

void WorkerRegistry::note_start(const std::string& id, StartNote note) {
  if (const auto slot = find(id); slot.ok()) (*slot)->worker.note_start(std::move(note));
}

std::vector<WorkerInfo> WorkerRegistry::last_seen() const {
  const std::lock_guard lock(mutex_);
  std::vector<WorkerInfo> infos;
  infos.reserve(slots_.size());
  for (const auto& [id, slot] : slots_) infos.push_back(slot->worker.info());
  return infos;
}

void WorkerRegistry::stop(std::chrono::milliseconds grace) {
  const std::lock_guard lock(mutex_);
  stop_.request_stop();
  for (const auto& listed : slots_) {
    const auto& slot = listed.second;
    const auto info = slot->worker.info();
    const bool must_end = slot->pid != 0 && (info.warm || !info.plugins.empty());
    context_.tasks.post([this, slot, must_end, grace] {
      if (must_end && !ends_within(slot->pidfd, grace)) {
        send_signal(slot->pidfd, SIGKILL);
        ends_within(slot->pidfd, grace);
      }
      (void)remove(slot);
    });
  }
}

}  // namespace rayenv::agent
