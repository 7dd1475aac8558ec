#include "managers/preferences.h"

namespace rayenv::cgroup {
namespace {

// A cgroup's memory.low protection is a share of its parent's, up to the cgroup whose limit causes
// the reclaim. Returns the first ancestor with no protection to share, or an empty path.
fs::path unprotected_ancestor(fs::path folder) {
  while (folder = folder.parent_path(), is_present(folder / "memory.low")) {
    if (read_control(folder / "memory.max") != "max") break;
    if (read_control(folder / "memory.high") != "max") break;
    if (read_control(folder / "memory.low") == "0" && read_control(folder / "memory.min") == "0") {
      return folder;
    }
  }
  return {};
}

bool some_disk_has_weights(const Group& group) {
  for (const auto& disk : subfolders("/sys/block")) {
    if (lists(disk / "queue/scheduler", "[bfq]")) return true;
  }
  for (auto folder = group.folder("io"); folder.has_filename(); folder = folder.parent_path()) {
    if (lists(folder / "io.cost.qos", "enable=1")) return true;
  }
  return false;
}

}  // namespace

Strings ineffective_preferences(const Group& group, const Limits& limits) {
  Strings warnings;
  if (limits.memory_low.value_or(0) > 0 && !group.read("memory", "memory.low").empty()) {
    if (const auto ancestor = unprotected_ancestor(group.folder("memory")); !ancestor.empty()) {
      warnings.push_back(
          error("memory_low has no effect on this node: " + ancestor.string() +
                " has no memory protection to pass on")
              .hint("the operator can set that cgroup's memory.low, which is MemoryLow= in systemd")
              .message());
    }
  }
  if (limits.io_weight && !some_disk_has_weights(group)) {
    warnings.emplace_back(
        "io_weight has no effect on this node: no disk uses the BFQ scheduler or io.cost");
  }
  return warnings;
}

}  // namespace rayenv::cgroup
