#include <limits>

#include "bus.h"
#include "manager.h"

namespace rayenv::cgroup {
namespace {

Properties properties_of(const Limits& limits) {
  // Left out, TasksMax takes a default that nobody asked for.
  Properties properties{{"CollectMode", "inactive-or-failed"},
                        {"TasksMax", std::numeric_limits<uint64_t>::max()}};
  if (limits.cpus) {
    properties["CPUQuotaPerSecUSec"] =
        limits.quota_microseconds() * (1000000 / kPeriodMicroseconds);
  }
  if (limits.memory_bytes) {
    properties["MemoryMax"] = *limits.memory_bytes;
    properties["MemorySwapMax"] = uint64_t{0};
  }
  return properties;
}

using CgroupFinder =
    std::function<Result<fs::path>(const Hierarchy&, const std::string& controller)>;

Status verify_all(const Limits& limits, const CgroupFinder& find) {
  RAYENV_ASSIGN(hierarchy, Hierarchy::detect());
  for (const auto& setting : limits.settings(hierarchy.unified())) {
    RAYENV_ASSIGN(cgroup, find(hierarchy, setting.controller));
    RAYENV_ASSIGN(folder, hierarchy.folder(cgroup, setting.controller));
    RAYENV_TRY(verify(setting, folder));
  }
  return {};
}

class Systemd final : public Manager {
 public:
  Status trial(const std::string& name, const Limits& limits, const Pause& pause) override {
    // A slice, because a scope needs a process. In a slice's name '-' means nesting.
    auto unit = name + ".slice";
    std::ranges::replace(unit, '-', '_');
    RAYENV_ASSIGN(bus, Bus::connect(pause));
    auto status = bus->start_unit(unit, properties_of(limits));
    if (status.ok()) {
      status = verify_all(limits, [&](const auto&, const auto&) -> Result<fs::path> {
        RAYENV_ASSIGN(cgroup, bus->cgroup_of_slice(unit));
        return fs::path(cgroup);
      });
    }
    const auto stopped = bus->stop_unit(unit);
    return status.ok() ? stopped : status;
  }

  Result<std::string> place(const std::string& name, const Limits& /*limits*/) override {
    return name + ".scope";
  }

  Status attach(const std::string& name, const Limits& limits, pid_t pid,
                const Pause& pause) override {
    const auto unit = name + ".scope";
    auto properties = properties_of(limits);
    properties["Description"] = "Ray worker";
    properties["PIDs"] = static_cast<uint32_t>(pid);
    // By default one child's OOM kill stops the whole scope. systemd before 253 may lack this.
    properties["OOMPolicy"] = "continue";
    RAYENV_ASSIGN(bus, Bus::connect(pause));
    auto started = bus->start_unit(unit, properties);
    if (started.code() == RAYENV_NOT_FOUND) {
      properties.erase("OOMPolicy");
      started = bus->start_unit(unit, properties);
    }
    RAYENV_TRY(started);
    return verify_all(limits, [&](const Hierarchy& hierarchy, const std::string& controller) {
      return hierarchy.cgroup_of(pid, controller);
    });
  }

  Status remove(const std::string& place, const Pause& pause) override {
    RAYENV_ASSIGN(bus, Bus::connect(pause));
    // Stopping alone would give the worker's children 90 s. A scope that empties goes by itself.
    if (bus->kill_unit(place).code() == RAYENV_NOT_FOUND) return {};
    const auto stopped = bus->stop_unit(place);
    return stopped.code() == RAYENV_NOT_FOUND ? Status() : stopped;
  }
};

}  // namespace

bool systemd_runs() {
  // systemd reads process ids in its own namespace, where ours could name any other process.
  return ::access("/run/systemd/system", F_OK) == 0 &&
         trim(read_file("/proc/1/comm").value_or("systemd")) == "systemd";
}

std::unique_ptr<Manager> make_systemd_manager() { return std::make_unique<Systemd>(); }

}  // namespace rayenv::cgroup
