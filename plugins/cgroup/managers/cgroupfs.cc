#include "kernel/device_filter.h"
#include "kernel/settings.h"
#include "managers/controllers.h"
#include "managers/manager.h"
#include "managers/node_leaf.h"
#include "managers/oom_policy.h"

namespace rayenv::cgroup {
namespace {

// Tries once to kill and remove a cgroup and the cgroups below it. Returns true if they are gone.
Result<bool> kill_and_remove(const fs::path& folder) {
  if (::rmdir(folder.c_str()) == 0 || !is_present(folder)) return true;
  // cgroup.kill needs v2 and Linux 5.14. Otherwise pids.max keeps forks from outrunning kills.
  if (!write_control(folder / "cgroup.kill", "1").ok())
    (void)write_control(folder / "pids.max", "0");
  kill_members(folder);
  for (const auto& child : subfolders(folder)) RAYENV_TRY(kill_and_remove(child).status());
  if (::rmdir(folder.c_str()) == 0) return true;
  const int number = errno;
  if (number == EBUSY || number == ENOENT) return number == ENOENT;
  return system_error("cannot remove the cgroup " + folder.string(), number);
}

// Under --enable-resource-isolation Ray keeps the agent in ray-node_ID/system/leaf, and the workers
// in ray-node_ID/user/workers. Returns ray-node_ID/user, which has the workers' limits, or nullopt
// without resource isolation.
std::optional<fs::path> ray_user_cgroup(const Hierarchy& hierarchy, const std::string& controller) {
  const auto own = hierarchy.node_cgroup(controller).value_or("/");
  const auto system = own.filename() == "leaf" ? own.parent_path() : own;
  const auto node = system.parent_path();
  if (system.filename() != "system" || !node.filename().native().starts_with("ray-node")) return {};
  return node / "user";
}

// The state that all plans of one manager share.
struct NodeCgroup {
  Controllers controllers;
  NodeLeaf leaf;
  OomPolicy oom_policy;
};

// A cgroup that is created directly: one folder on v2, and one folder for each hierarchy on v1.
class Folders final : public Plan {
 public:
  Folders(const Hierarchy& hierarchy, NodeCgroup& node, const PlanRequest& request)
      : hierarchy_(hierarchy),
        node_(node),
        caps_memory_(request.possible_limits.memory.has_value()),
        needed_(controllers_of(request.possible_limits, hierarchy.unified())) {
    group_.unified = hierarchy.unified();
    auto wanted = needed_;
    // These controllers serve for accounting, and are skipped if they are unavailable.
    if (request.counts_use) append(wanted, {"pids", "cpu", "memory"});
    if (request.counts_use && !group_.unified) wanted.emplace_back("cpuacct");
    for (const auto& controller : wanted) {
      const auto parent = parent_for_workers(hierarchy, controller);
      const auto folder = parent.ok() ? hierarchy.folder(*parent, controller) : parent;
      if (!folder.ok()) {
        group_.lacks[controller] = folder.status();
        continue;
      }
      group_.name = *parent / request.name;
      group_.folders[controller] = *folder / request.name;
      if (controller == "cpu") cpu_parent_ = *parent;
    }
  }

  fs::path cgroup() const override { return group_.name; }

  std::string place() const override {
    auto folders = distinct_folders();
    for (const auto& folder : hierarchy_.v1_folders(group_.name)) {
      if (!contains(folders, folder)) folders.push_back(folder);
    }
    return join(folders, "\n");
  }

  Result<Group> make(const Limits& limits, pid_t pid, const Pause& pause) override {
    // Check the OOM policy before the node's processes are moved. If the cgroup cannot be created,
    // skip the check, so that the lack of access is the error that is reported.
    if (caps_memory_ && make_cgroup(group_.folder("memory")).ok()) {
      RAYENV_TRY(allows_memory_limit(pause));
    }
    for (const auto& [controller, folder] : std::exchange(group_.folders, {})) {
      const auto made = make_cgroup(folder).hint(kAccessHint);
      if (made.ok()) group_.folders[controller] = folder;
      const auto ready = made.ok() ? prepare(controller, limits) : made;
      if (!ready.ok()) group_.lacks[controller] = ready;
    }
    if (group_.folders.empty()) return group_.lacks.at(needed_.empty() ? "memory" : needed_[0]);
    if (limits.devices && group_.lacks.contains("devices")) {
      return group_.lacks.at("devices").context("the devices limit would not be enforced");
    }
    if (pid == 0) return group_;
    if (group_.folders.contains("cpu")) node_.leaf.fill(hierarchy_, cpu_parent_);
    for (const auto& folder : distinct_folders()) RAYENV_TRY(move_process(pid, folder));
    return group_;
  }

  Result<Group> find(pid_t /*pid*/, const Pause& /*pause*/) override {
    std::erase_if(group_.folders, [](const auto& item) { return !is_present(item.second); });
    return group_;
  }

  // Processes can leave the cgroup in two ways. When systemd starts or stops using a controller for
  // the node's unit or slice, systemd moves all of the unit's processes in that hierarchy and
  // removes the emptied folders. And a container runtime uses one path for all hierarchies, while
  // the worker's path may differ between hierarchies.
  Status gather(const Group& group, const Limits& limits, pid_t pid) override {
    if (group_.unified) return {};
    if (group_.folders.contains("cpu")) node_.leaf.fill(hierarchy_, cpu_parent_);
    std::set<pid_t> all{pid};
    for (const auto& [controller, folder] : group.folders) all.merge(all_members(folder));
    for (const auto& [controller, folder] : group_.folders) {
      if (std::error_code problem; fs::create_directories(folder, problem)) {
        RAYENV_TRY(prepare(controller, limits));
      }
      const auto inside = all_members(folder);
      for (const pid_t member : all) {
        if (member <= 0 || inside.contains(member)) continue;
        const auto moved = move_process(member, folder);
        if (member == pid) RAYENV_TRY(moved);
      }
    }
    return {};
  }

  // The workers' cgroups keep their own weights, and their sibling cgroup gets the node's weight.
  void set_shares(const Group& /*group*/, const Shares& shares) override {
    if (!group_.folders.contains("cpu")) return;
    const bool is_isolated = cpu_parent_ == ray_user_cgroup(hierarchy_, "cpu");
    (void)Group::at(hierarchy_, cpu_parent_ / (is_isolated ? "workers" : kNodeLeaf))
        .enforce({.cpu_weight = std::min(shares.node_cpu_weight, kMaxWeight)}, {});
  }

  Status allows_memory_limit(const Pause& pause) override {
    return node_.oom_policy.check(hierarchy_, pause);
  }

 private:
  Strings distinct_folders() const {
    std::set<std::string> folders;
    for (const auto& [controller, folder] : group_.folders) folders.insert(folder);
    return {folders.begin(), folders.end()};
  }

  Status prepare(const std::string& controller, const Limits& limits) {
    const auto folder = group_.folder(controller);
    if (controller == "devices") {
      return limits.devices ? allow_only(*limits.devices, folder, group_.unified) : Status();
    }
    if (group_.unified) {
      const bool needed = contains(needed_, controller);
      // cpu.stat exists even without the cpu controller.
      if (controller == "cpu" && !needed) return {};
      RAYENV_ASSIGN(done, node_.controllers.enable(hierarchy_, group_.name.parent_path(),
                                                   controller, needed));
      if (!done) group_.untried.push_back(controller);
    } else if (controller == "cpuset") {
      // A v1 cpuset refuses processes until both of these files are set.
      for (const char* file : {"cpuset.cpus", "cpuset.mems"}) {
        RAYENV_TRY(write_control(folder / file, read_control(folder.parent_path() / file)));
      }
    }
    return {};
  }

  const Hierarchy& hierarchy_;
  NodeCgroup& node_;
  const bool caps_memory_;
  const Strings needed_;
  Group group_;
  fs::path cpu_parent_;  // On v1 each hierarchy may have the node in another cgroup.
};

class Cgroupfs final : public Manager {
 public:
  Cgroupfs(const NodeProcesses& node, bool move_others)
      : node_{Controllers(node, move_others), NodeLeaf(node), {}} {}

  Result<std::unique_ptr<Plan>> plan(const Hierarchy& hierarchy, const PlanRequest& request,
                                     const Pause& /*pause*/) override {
    return std::unique_ptr<Plan>(std::make_unique<Folders>(hierarchy, node_, request));
  }

  Status remove(const std::string& place, const Pause& pause) override {
    while (true) {
      std::string busy;
      for (const auto& folder : split(place, '\n')) {
        RAYENV_ASSIGN(gone, kill_and_remove(folder));
        if (!gone) busy = folder;
      }
      if (busy.empty()) break;
      RAYENV_TRY(pause().context("processes remain in " + busy));
    }
    for (const fs::path folder : split(place, '\n'))
      node_.leaf.remove_if_alone(folder.parent_path());
    return {};
  }

 private:
  NodeCgroup node_;
};

}  // namespace

Result<fs::path> parent_for_workers(const Hierarchy& hierarchy, const std::string& controller) {
  if (auto user = ray_user_cgroup(hierarchy, controller)) return *user;
  return hierarchy.node_cgroup(controller);
}

std::unique_ptr<Manager> make_cgroupfs_manager(const NodeProcesses& node,
                                               bool move_other_processes) {
  return std::make_unique<Cgroupfs>(node, move_other_processes);
}

}  // namespace rayenv::cgroup
