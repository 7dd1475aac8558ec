#include "managers/controllers.h"

#include "kernel/group.h"

namespace rayenv::cgroup {
namespace {

constexpr const char* kSubtreeControl = "cgroup.subtree_control";

// Returns the folders in which the controller has to be enabled, from the top down.
Result<std::vector<fs::path>> chain(const Hierarchy& hierarchy, fs::path cgroup,
                                    const std::string& controller, bool climb) {
  std::vector<fs::path> folders;
  while (true) {
    const auto folder = hierarchy.folder(cgroup, controller);
    if (!folder.ok() || ::access((*folder / kSubtreeControl).c_str(), W_OK) != 0) break;
    if (!folders.empty() && must_be_empty(*folder) && !members(*folder).empty()) break;
    folders.insert(folders.begin(), *folder);
    if (lists(*folder / "cgroup.controllers", controller)) return folders;
    if (!climb || !cgroup.has_filename()) break;
    cgroup = cgroup.parent_path();
  }
  return error("the " + controller + " controller is not available below " + cgroup.string())
      .hint(kAccessHint);
}

// At each reload systemd disables the controllers that it did not enable, unless the unit is
// delegated. The kernel refuses that while a child cgroup also enables the controller, so this
// function creates such a child, with no processes. systemd removes the child with the unit.
void pin(const fs::path& folder, const std::string& controller) {
  if (!contains({".service", ".scope"}, folder.extension().native())) return;
  const auto child = folder / "rayenv-pin";
  if (!lists(child / kSubtreeControl, controller) && make_cgroup(child).ok()) {
    (void)write_control(child / kSubtreeControl, "+" + controller);
  }
}

}  // namespace

Result<bool> Controllers::enable(const Hierarchy& hierarchy, const fs::path& cgroup,
                                 const std::string& controller, bool needed) {
  const std::lock_guard lock(mutex_);
  RAYENV_ASSIGN(folder, hierarchy.folder(cgroup, controller));
  if (!lists(folder / kSubtreeControl, controller)) {
    RAYENV_ASSIGN(folders, chain(hierarchy, cgroup, controller, needed));
    if (must_be_empty(folder)) RAYENV_TRY(node_.started ? vacate(folder) : check_members(folder));
    if (!node_.started) return false;
    for (const auto& level : folders) {
      RAYENV_TRY(write_control(level / kSubtreeControl, "+" + controller).hint(kAccessHint));
    }
  }
  if (node_.started) pin(folder, controller);
  return true;
}

Status Controllers::check_members(const fs::path& folder) const {
  for (const pid_t pid : members(folder)) {
    if (pid > 0 && (move_others_ || node_.includes(pid) || !is_running(pid))) continue;
    return error("cannot limit workers below " + folder.string() +
                 ": that cgroup holds the process " + describe_process(pid) +
                 ", which is not part of this Ray node")
        .hint(
            "start the node in a cgroup of its own, or set "
            "plugins.cgroup.options.move_other_processes to true in RAYENV_CONFIG");
  }
  return {};
}

Status Controllers::vacate(const fs::path& folder) const {
  // A process may fork while the others move.
  for (int round = 0; round < 20; ++round) {
    const auto pids = members(folder);
    if (pids.empty()) return {};
    RAYENV_TRY(check_members(folder));
    RAYENV_TRY(make_cgroup(folder / kNodeLeaf).hint(kAccessHint));
    for (const pid_t pid : pids) {
      if (pid <= 0) continue;
      const auto moved = move_process(pid, folder / kNodeLeaf);
      if (!moved.ok() && is_running(pid)) return moved.hint(kAccessHint);
    }
  }
  return error("cannot move all processes out of " + folder.string());
}

}  // namespace rayenv::cgroup
