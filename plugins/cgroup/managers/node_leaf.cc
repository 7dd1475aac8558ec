#include "managers/node_leaf.h"

namespace rayenv::cgroup {
namespace {

// Takes several rounds, since a process may fork while the others move.
template <class Filter>
void move_members(const fs::path& from, const fs::path& to, const Filter& should_move) {
  bool moved = true;
  for (int round = 0; moved && round < 20; ++round) {
    moved = false;
    for (const pid_t pid : members(from)) {
      if (pid <= 0 || !should_move(pid)) continue;
      moved = move_process(pid, to).ok() || moved;
    }
  }
}

}  // namespace

void NodeLeaf::fill(const Hierarchy& hierarchy, const fs::path& parent) {
  const auto folder = hierarchy.folder(parent, "cpu");
  if (!folder.ok() || must_be_empty(*folder)) return;
  const std::lock_guard lock(mutex_);
  if (hierarchy.cgroup_of(::getpid(), "cpu").value_or("") != parent) return;
  if (!make_cgroup(*folder / kNodeLeaf).ok()) return;
  move_members(*folder, *folder / kNodeLeaf, [&](pid_t pid) { return node_.includes(pid); });
}

void NodeLeaf::remove_if_alone(const fs::path& parent_folder) {
  const auto leaf = parent_folder / kNodeLeaf;
  if (!is_present(leaf) || must_be_empty(parent_folder)) return;
  const std::lock_guard lock(mutex_);
  for (const auto& folder : subfolders(parent_folder)) {
    if (folder != leaf && folder.filename().native().starts_with("rayenv-")) return;
  }
  move_members(leaf, parent_folder, [](pid_t /*pid*/) { return true; });
  ::rmdir(leaf.c_str());
}

}  // namespace rayenv::cgroup
