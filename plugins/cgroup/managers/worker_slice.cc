#include "managers/worker_slice.h"

#include "kernel/usage.h"
#include "managers/bus.h"

namespace rayenv::cgroup {
namespace {

// Returns the cgroup's CPU weight on the scale of v2, for either cgroup version.
double cpu_weight_in(const fs::path& folder, bool unified) {
  const auto number = to_number(read_control(folder / (unified ? "cpu.weight" : "cpu.shares")));
  if (!number) return kDefaultWeight;
  return static_cast<double>(*number) * (unified ? 1 : kDefaultWeight / 1024.0);
}

}  // namespace

Status WorkerSlices::start_in(const std::string& slice,
                              const std::function<Status()>& start_scope) {
  std::unique_lock lock(mutex_);
  const auto entry = starting_.insert(slice);
  lock.unlock();
  auto status = start_scope();
  lock.lock();
  starting_.erase(entry);
  return status;
}

Status WorkerSlices::stop_if_empty(const Strings& folders, const Pause& pause) {
  if (folders.empty()) return {};
  const std::string slice = fs::path(folders[0]).filename();
  const auto is_empty = [](const std::string& folder) { return subfolders(folder).empty(); };
  const std::lock_guard lock(mutex_);
  if (starting_.contains(slice) || !std::ranges::all_of(folders, is_empty)) return {};
  const auto stopped = Bus(pause).stop_unit(slice);
  if (stopped.code() != RAYENV_NOT_FOUND) RAYENV_TRY(stopped);
  // On v1 a container runtime also makes the folder in hierarchies that systemd does not manage.
  for (const auto& folder : folders) ::rmdir(folder.c_str());
  return {};
}

// These values change with every grant, so they go straight to the kernel's files. If systemd
// resets them at a reload, the next inspection writes them again.
void WorkerSlices::set_shares(const Hierarchy& hierarchy, const fs::path& slice,
                              const Shares& shares) {
  const bool unified = hierarchy.unified();
  const auto parent = slice.parent_path();
  const auto node = hierarchy.node_cgroup("cpu").value_or(parent);
  auto weight = static_cast<double>(shares.workers_cpu_weight);
  Limits limits{.io_weight = shares.workers_io_weight};
  if (unified) limits.memory_low = shares.workers_memory_low;
  if (!is_within(node, parent)) {
    limits.cpu = quota_beside(hierarchy.folder(node, "cpu").value_or(""), shares);
  } else if (node != parent) {
    // A node directly in `parent` needs no scaling: each of its threads weighs as much as one CPU.
    const auto sibling = hierarchy.folder(parent / *node.lexically_relative(parent).begin(), "cpu");
    weight *=
        cpu_weight_in(sibling.value_or(""), unified) / static_cast<double>(shares.node_cpu_weight);
  }
  limits.cpu_weight = weight_of_cpus(weight / kDefaultWeight);
  // The second argument lifts a quota that is no longer needed.
  (void)Group::at(hierarchy, slice).enforce(limits, {.cpu = 1});
}

// Returns the workers' CPU quota for a node that runs outside its user manager, as in a login
// session. The workers and the node then have equal weights, which the user cannot change. If the
// node is entitled to more than half of the cores and has work for them, the quota leaves those
// cores free. Otherwise returns nullopt.
Amount WorkerSlices::quota_beside(const fs::path& node_folder, const Shares& shares) {
  if (node_folder.empty() || shares.node_cpu_weight <= shares.workers_cpu_weight) return {};
  const std::lock_guard lock(sample_mutex_);
  if (const auto now = std::chrono::steady_clock::now(); now - sampled_ > std::chrono::seconds(1)) {
    node_runnable_threads_ = runnable_threads(node_folder);
    sampled_ = now;
  }
  const uint64_t cores = 100 * affinity_of(::getpid()).size();  // In hundredths, like a quota.
  const auto node_share =
      cores * shares.node_cpu_weight / (shares.node_cpu_weight + shares.workers_cpu_weight);
  const auto needed = std::min<uint64_t>(100 * node_runnable_threads_, node_share);
  return 2 * needed > cores ? Amount(cores - needed) : Amount();
}

}  // namespace rayenv::cgroup
