#include "managers/unit_filters.h"

#include "managers/bus.h"

namespace rayenv::cgroup {
namespace {

Result<bool> ask_for_filter(const fs::path& unit, const Pause& pause) {
  auto type = unit.extension().string().substr(1);
  type[0] = static_cast<char>(std::toupper(type[0]));
  Bus bus(pause, Bus::kSystemBus);
  RAYENV_ASSIGN(device_policy, bus.unit_text(unit, type, "DevicePolicy"));
  if (device_policy != "auto") return true;
  for (const char* name :
       {"DeviceAllow", "IPAddressDeny", "IPIngressFilterPath", "IPEgressFilterPath",
        "SocketBindDeny", "RestrictNetworkInterfaces", "BPFProgram"}) {
    auto has_items = bus.unit_has_items(unit, type, name);
    // An older systemd lacks the property.
    if (has_items.status().code() == RAYENV_NOT_FOUND) continue;
    if (!has_items.ok() || *has_items) return has_items;
  }
  return false;
}

}  // namespace

std::vector<NodeLimits::Boundary> UnitFilters::find(const Hierarchy& hierarchy, bool refresh,
                                                    const Pause& pause) {
  std::vector<NodeLimits::Boundary> boundaries;
  const auto manager = manager_cgroup();
  auto cgroup = hierarchy.node_cgroup("memory").value_or("/");
  // A user manager cannot attach filters to its own units.
  if (::geteuid() == 0 || !hierarchy.unified() || is_within(cgroup, manager)) return boundaries;
  for (; !is_within(manager, cgroup) && cgroup.has_filename(); cgroup = cgroup.parent_path()) {
    if (!contains({".service", ".scope", ".slice"}, cgroup.extension().native())) continue;
    const auto unit = cgroup.filename();
    std::unique_lock lock(mutex_);
    if (refresh || !has_filter_.contains(unit)) {
      lock.unlock();
      const auto answer = ask_for_filter(unit, pause);
      lock.lock();
      // While the system bus is down, a user manager cannot move a worker out of the unit either.
      if (!answer.ok() && !has_filter_.contains(unit)) continue;
      if (answer.ok()) has_filter_[unit] = *answer;
    }
    if (has_filter_[unit])
      boundaries.push_back({cgroup, cgroup.string() + " filters devices or the network"});
  }
  return boundaries;
}

}  // namespace rayenv::cgroup
