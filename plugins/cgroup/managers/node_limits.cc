#include "managers/node_limits.h"

#include "kernel/device_filter.h"

namespace rayenv::cgroup {
namespace {

bool is_unit(const fs::path& cgroup) {
  return cgroup == "/" || contains({".service", ".scope", ".slice"}, cgroup.extension().native());
}

Strings limit_files(const std::string& controller, bool unified) {
  if (unified) {
    return {"memory.max",  "memory.high", "memory.swap.max", "cpu.max",
            "cpuset.cpus", "cpuset.mems", "pids.max",        "io.max"};
  }
  if (controller == "memory") return {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"};
  if (controller == "cpu") return {"cpu.cfs_quota_us"};
  if (controller == "pids") return {"pids.max"};
  if (controller != "blkio") return {};
  return {"blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device",
          "blkio.throttle.read_iops_device", "blkio.throttle.write_iops_device"};
}

bool is_a_limit(const std::string& text) {
  return !text.empty() && !text.starts_with("max") && text != "-1" &&
         to_number(text).value_or(0) < uint64_t{1} << 62;
}

bool has_own_filter(const fs::path& folder, const std::string& controller, bool unified) {
  if (unified) return filters_devices(folder, true) || filters_network(folder);
  // A v1 cgroup starts with a copy of its parent's list.
  return controller == "devices" && read_control(folder / "devices.list") !=
                                        read_control(folder.parent_path() / "devices.list");
}

}  // namespace

NodeLimits NodeLimits::find(const Hierarchy& hierarchy,
                            const std::function<bool(uint64_t)>& is_default) {
  const bool unified = hierarchy.unified();
  NodeLimits found;
  // On v1 systemd moves a process in these hierarchies, but not in the cpuset hierarchy.
  for (const auto& controller :
       unified ? Strings{"memory"} : Strings{"memory", "cpu", "pids", "blkio", "devices"}) {
    auto cgroup = hierarchy.node_cgroup(controller).value_or("/");
    // The creator of a cgroup that is not a unit, such as Slurm or Ray, tracks processes by that
    // cgroup and may limit it at any time.
    if (!is_unit(cgroup))
      found.boundaries.push_back({cgroup, "the node runs in " + cgroup.string()});
    for (; cgroup.has_filename(); cgroup = cgroup.parent_path()) {
      const auto folder = hierarchy.folder(cgroup, controller);
      if (!folder.ok()) break;
      if (has_own_filter(*folder, controller, unified)) {
        found.boundaries.push_back({cgroup, cgroup.string() + " filters devices or the network"});
      }
      for (const auto& file : limit_files(controller, unified)) {
        const auto text = read_control(*folder / file);
        if (!is_a_limit(text)) continue;
        if (file == "pids.max" && cgroup.extension() != ".slice" &&
            is_default(to_number(text).value_or(0))) {
          found.default_pids = to_number(text);
        } else {
          found.boundaries.push_back({cgroup, cgroup.string() + " has " + file + " " + text});
        }
      }
    }
  }
  return found;
}

}  // namespace rayenv::cgroup
