#include "agent/workers/registry.h"

#include <poll.h>

#include <csignal>

#include "agent/base/process.h"

namespace rayenv::agent {
namespace {

bool ends_within(const UniqueFd& pidfd, std::chrono::milliseconds time) {
  pollfd event{pidfd.get(), POLLIN, 0};
  return ::poll(&event, 1, static_cast<int>(time.count())) > 0;
}

}  // namespace

WorkerRegistry::WorkerRegistry(WorkerContext context, Watcher& watcher)
    : context_(std::move(context)), watcher_(watcher) {}

Result<WorkerLaunch> WorkerRegistry::create(WorkerRequest request) {
  if (request.id.empty()) return error("worker_id must not be empty");
  RAYENV_TRY(check_id("worker_id", request.id));
  RAYENV_TRY(check_id("job_id", request.job_id));
  const auto fresh = std::make_shared<Slot>(context_, std::move(request));
  const auto wanted = fresh->worker.info();
  SlotPtr slot;
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return error("the node is stopping");
    slot = slots_.try_emplace(wanted.id, fresh).first->second;
  }
  if (slot->worker.info().env_id != wanted.env_id) {
    return error("worker " + wanted.id + " exists with another env").hint("delete it first");
  }
  auto edits = slot->worker.create();
  if (!edits.ok()) {
    (void)remove(slot);
    return edits.status();
  }
  return WorkerLaunch{std::move(*edits), !wanted.plugins.empty(),
                      slot->worker.has_hook(Hook::kUpdateForWorker)};
}

Status WorkerRegistry::attach(const std::string& id, pid_t pid, UniqueFd pidfd,
                              ExitHandler on_exit) {
  RAYENV_ASSIGN(slot, find(id));
  {
    const std::lock_guard lock(mutex_);
    if (slot->pid != 0 && slot->pid != pid) return error("worker " + id + " has another process");
    if (slot->worker.info().pid == pid) return {};
    if (slot->pid == pid) return error("worker " + id + " is still being attached");
    slot->pid = pid;
    slot->pidfd = std::move(pidfd);
  }
  auto status = ends_within(slot->pidfd, {}) ? error("the worker's process has already ended")
                                             : slot->worker.attach(pid);
  if (status.ok()) status = watch(slot, std::move(on_exit));
  if (!status.ok()) (void)remove(slot);
  return status;
}

Status WorkerRegistry::watch(const SlotPtr& slot, ExitHandler on_exit) {
  const std::lock_guard lock(mutex_);
  RAYENV_ASSIGN(
      number, watcher_.when_readable(slot->pidfd.get(), [this, slot, on_exit = std::move(on_exit)] {
        Strings notices;
        (void)remove(slot, &notices);
        if (on_exit) on_exit(notices);
      }));
  slot->watch = number;
  return {};
}

Status WorkerRegistry::update(const std::string& id, const std::string& job_id,
                              const std::string& grant_json) {
  RAYENV_TRY(check_id("job_id", job_id));
  RAYENV_ASSIGN(slot, find(id));
  return slot->worker.update(job_id, grant_json);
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
  if (listed != slots_.end() && listed->second == slot) slots_.erase(listed);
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

std::vector<WorkerInfo> WorkerRegistry::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<WorkerInfo> infos;
  infos.reserve(slots_.size());
  for (const auto& [id, slot] : slots_) infos.push_back(slot->worker.info());
  return infos;
}

void WorkerRegistry::stop(std::chrono::milliseconds grace) {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (const auto& listed : slots_) {
    const auto& slot = listed.second;
    const bool must_end = slot->pid != 0 && !slot->worker.info().plugins.empty();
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
