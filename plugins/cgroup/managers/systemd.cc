#include <atomic>

#include "managers/manager.h"
#include "managers/node_limits.h"
#include "managers/unit_filters.h"
#include "managers/unit_properties.h"
#include "managers/worker_slice.h"

namespace rayenv::cgroup {
namespace {

constexpr const char* kTopSlice = "-.slice";
// The text of Plan::place() has the unit's name on its first line, and then one folder on each
// line. This prefix marks the folders of the workers' slice, which is removed with its last worker.
constexpr std::string_view kSliceMark = "slice ";

struct Slice {
  std::string name;
  fs::path cgroup;
};

// Returns the deepest slice that limits the node. If there is none, returns the top slice, because
// memory_low has no effect below a slice that has no protection of its own.
Result<Slice> choose_slice(const NodeLimits& node) {
  const auto top = manager_cgroup();
  auto slice = top;
  for (const auto& [cgroup, cause] : node.boundaries) {
    if (is_within(slice, cgroup)) continue;
    const auto is_slice = [](const fs::path& part) { return part.extension() == ".slice"; };
    if (!is_within(cgroup, slice) ||
        !std::ranges::all_of(cgroup.lexically_relative(top), is_slice)) {
      return Status(kWouldEscape, "a unit would escape the node's limits, because " + cause);
    }
    slice = cgroup;
  }
  return Slice{slice == top ? kTopSlice : slice.filename().string(), slice};
}

// In a slice's name '-' means nesting.
Slice slice_below(const Slice& parent, std::string name) {
  std::ranges::replace(name, '-', '_');
  name = (parent.name == kTopSlice ? "" : fs::path(parent.name).stem().string() + "-") + name;
  return {name + ".slice", parent.cgroup / (name + ".slice")};
}

// A worker's scope in `slice`. A trial uses the slice itself, because a scope needs a process.
class Unit final : public Plan {
 public:
  Unit(const Hierarchy& hierarchy, WorkerSlices& slices, const PlanRequest& request, Slice slice,
       Amount pids, std::unique_ptr<Plan> cpuset)
      : hierarchy_(hierarchy),
        slices_(slices),
        name_(request.is_trial ? slice.name : request.name + ".scope"),
        slice_(std::move(slice)),
        node_pids_(pids),
        cpuset_(std::move(cpuset)) {}

  fs::path cgroup() const override { return is_trial() ? slice_.cgroup : slice_.cgroup / name_; }

  std::string place() const override {
    Strings lines{name_};
    if (cpuset_) lines.push_back(cpuset_->place());
    append(lines, hierarchy_.v1_folders(cgroup()));
    if (is_trial()) return join(lines, "\n");
    auto folders = hierarchy_.v1_folders(slice_.cgroup);
    if (const auto folder = hierarchy_.folder(slice_.cgroup, ""); folder.ok()) {
      folders.push_back(*folder);  // On v2 this is the only folder.
    }
    for (const auto& folder : folders) lines.push_back(std::string(kSliceMark) + folder);
    return join(lines, "\n");
  }

  Result<Group> make(const Limits& limits, pid_t pid, const Pause& pause) override {
    auto properties = properties_of(limits, {});
    // If omitted, TasksMax takes a default limit that the node itself may not have.
    properties.try_emplace("TasksMax", node_pids_.value_or(UINT64_MAX));
    for (const char* name : {"CPUAccounting", "MemoryAccounting", "TasksAccounting"}) {
      properties[name] = true;
    }
    if (pid != 0) {
      properties["Description"] = std::string("Ray worker");
      properties["Slice"] = slice_.name;
      // Lets the worker make cgroups below its own, as a container runtime does.
      properties["DelegateControllers"] = std::vector<std::string>();
      properties["PIDs"] = std::vector{static_cast<uint32_t>(pid)};
      // After an OOM kill the unit then stays in the failed state, which records the reason even
      // though the cgroup's counters are gone.
      properties["OOMPolicy"] = std::string("kill");
    }
    RAYENV_TRY(slices_.start_in(slice_.name, [&] {
      Bus bus(pause);
      auto started = bus.start_unit(name_, properties);
      // Scopes support OOMPolicy only from systemd 253 and late updates of 252.
      if (started.code() == RAYENV_NOT_FOUND && properties.erase("OOMPolicy") > 0) {
        started = bus.start_unit(name_, properties);
      }
      return started;
    }));
    if (cpuset_) RAYENV_TRY(cpuset_->make({}, pid, pause).status());
    return find(pid, pause);
  }

  Result<Group> find(pid_t pid, const Pause& pause) override {
    RAYENV_ASSIGN(cgroup, pid != 0 ? cgroup_once_moved(pid, pause)
                                   : Bus(pause).unit_text(name_, "Slice", "ControlGroup"));
    if (fs::path(cgroup).filename() != name_) return error(name_ + " has no cgroup");
    auto group = Group::at(hierarchy_, cgroup);
    if (cpuset_) {
      RAYENV_ASSIGN(made, cpuset_->find(pid, pause));
      group.folders["cpuset"] = made.folder("cpuset");
    }
    return group;
  }

  Status gather(const Group& group, const Limits& limits, pid_t pid) override {
    return cpuset_ ? cpuset_->gather(group, limits, pid) : Status();
  }

  Status change(const Limits& limits, const Limits& before, const Pause& pause) override {
    return Bus(pause).set_properties(name_, properties_of(limits, before));
  }

  void set_shares(const Group& group, const Shares& shares) override {
    // Never change a slice that rayenv did not name.
    const auto slice = group.name.parent_path();
    if (slice.filename().native().find("rayenv_") == std::string::npos) return;
    slices_.set_shares(hierarchy_, slice, shares);
  }

  bool ended_for_lack_of_memory(const Pause& pause) override {
    return Bus(pause).unit_text(name_, "Scope", "Result").value_or("") == "oom-kill";
  }

 private:
  bool is_trial() const { return name_ == slice_.name; }

  Result<std::string> cgroup_once_moved(pid_t pid, const Pause& pause) const {
    while (true) {
      RAYENV_ASSIGN(cgroup, hierarchy_.cgroup_of(pid, "name=systemd"));
      if (cgroup.filename() == name_) return cgroup.string();
      if (!is_running(pid)) return error("the worker's process has ended");
      RAYENV_TRY(pause().context("systemd did not move the worker into " + name_));
    }
  }

  const Hierarchy& hierarchy_;
  WorkerSlices& slices_;
  const std::string name_;
  const Slice slice_;
  const Amount node_pids_;
  const std::unique_ptr<Plan> cpuset_;
};

class Systemd final : public Manager {
 public:
  Systemd(Manager& cgroupfs, std::string node_name)
      : cgroupfs_(cgroupfs), node_name_(std::move(node_name)) {}

  Result<std::unique_ptr<Plan>> plan(const Hierarchy& hierarchy, const PlanRequest& request,
                                     const Pause& pause) override {
    Status asked;
    auto node = NodeLimits::find(hierarchy, [&](uint64_t pids) {
      if (pids == default_pids_ || !asked.ok()) return pids == default_pids_;
      const auto answer = Bus(pause).manager_number("DefaultTasksMax");
      asked = answer.status();
      if (answer.ok()) default_pids_ = *answer;
      return pids == default_pids_;
    });
    RAYENV_TRY(asked);
    for (auto& boundary : filters_.find(hierarchy, request.is_trial, pause)) {
      node.boundaries.push_back(std::move(boundary));
    }
    // A scope that exists stays where it is, whatever limits the node has gained since.
    RAYENV_ASSIGN(slice, choose_slice(request.exists ? NodeLimits() : node));
    // logind stops every empty user-*.slice, and a trial's slice would match that pattern here.
    if (request.is_trial && ::geteuid() == 0 && slice.name.starts_with("user"))
      slice = {kTopSlice, "/"};
    slice = slice_below(slice, request.is_trial ? request.name : node_name_);
    std::unique_ptr<Plan> cpuset;
    if (!hierarchy.unified() && request.possible_limits.cpuset) {
      const PlanRequest part{
          request.name, {.cpuset = request.possible_limits.cpuset}, request.is_trial, false};
      RAYENV_ASSIGN(plan, cgroupfs_.plan(hierarchy, part, pause));
      cpuset = std::move(plan);
    }
    return std::unique_ptr<Plan>(std::make_unique<Unit>(hierarchy, slices_, request, slice,
                                                        node.default_pids, std::move(cpuset)));
  }

  Status remove(const std::string& place, const Pause& pause) override {
    const auto end = std::min(place.find('\n'), place.size());
    Strings own_folders;
    Strings slice_folders;
    for (const auto& line : split(place.substr(end), '\n')) {
      if (line.starts_with(kSliceMark)) {
        slice_folders.push_back(line.substr(kSliceMark.size()));
      } else {
        own_folders.push_back(line);
      }
    }
    RAYENV_TRY(remove_unit(place.substr(0, end), pause));
    RAYENV_TRY(cgroupfs_.remove(join(own_folders, "\n"), pause));
    return slices_.stop_if_empty(slice_folders, pause);
  }

 private:
  static Status remove_unit(const std::string& unit, const Pause& pause) {
    Bus bus(pause);
    // Kill first, since stopping alone would give the worker's children 90 s to exit. systemd
    // removes an empty scope by itself.
    if (bus.kill_unit(unit).code() == RAYENV_NOT_FOUND) return {};
    auto status = bus.stop_unit(unit);
    if (status.ok()) status = bus.reset_failed_unit(unit);
    return status.code() == RAYENV_NOT_FOUND ? Status() : status;
  }

  Manager& cgroupfs_;
  const std::string node_name_;
  WorkerSlices slices_;
  UnitFilters filters_;
  std::atomic<uint64_t> default_pids_ = 0;
};

}  // namespace

bool systemd_runs() {
  // systemd reads process ids in its own PID namespace. An id from another namespace could name an
  // unrelated process there.
  if (!is_present("/run/systemd/system")) return false;
  if (trim(read_file("/proc/1/comm").value_or("systemd")) != "systemd") return false;
  // If the agent has its own cgroup namespace, systemd's cgroups are not visible.
  return read_control("/proc/1/cgroup").find(":/..") == std::string::npos;
}

fs::path manager_cgroup() {
  const auto user = std::to_string(::geteuid());
  return user == "0" ? "/" : "/user.slice/user-" + user + ".slice/user@" + user + ".service";
}

std::unique_ptr<Manager> make_systemd_manager(Manager& cgroupfs, std::string node_name) {
  return std::make_unique<Systemd>(cgroupfs, std::move(node_name));
}

}  // namespace rayenv::cgroup
