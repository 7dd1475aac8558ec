#include "managers/managers.h"

#include "managers/bus.h"
#include "managers/preferences.h"

namespace rayenv::cgroup {
namespace {

// Returns PID from a name that ends in rayenv-NODE-trial-PID-NUMBER. Slice names use '_' for '-'.
Amount owner_of_trial(std::string name) {
  std::ranges::replace(name, '_', '-');
  const auto words = split(name, '-');
  if (words.size() < 5 || words.end()[-5] != "rayenv" || words.end()[-3] != "trial") return {};
  return to_number(words.end()[-2]);
}

}  // namespace

Managers::Managers(Result<Hierarchy> hierarchy, std::string wanted, std::string node_name,
                   const NodeProcesses& node, bool move_other_processes)
    : hierarchy_(std::move(hierarchy)),
      wanted_(std::move(wanted)),
      node_name_(std::move(node_name)) {
  managers_["cgroupfs"] = make_cgroupfs_manager(node, move_other_processes);
  managers_["systemd"] = make_systemd_manager(*managers_["cgroupfs"], node_name_);
}

Result<Managers::Choice> Managers::choose(const Limits& possible_limits, const std::string& what,
                                          const Pause& pause) {
  remove_dead_trials(pause);
  rayenv_code code = RAYENV_FAILED;
  Strings causes;
  Strings warnings;
  bool try_cgroupfs = hierarchy_.ok();
  if (!hierarchy_.ok()) {
    causes.push_back(hierarchy_.status().message());
  } else if (wanted_ != "cgroupfs" && systemd_runs()) {
    const auto tried = trial("systemd", possible_limits, pause);
    if (tried.ok()) return Choice{"systemd", *tried};
    causes.push_back("through systemd: " + tried.status().message());
    const bool escapes = tried.status().code() == kWouldEscape;
    if (escapes && wanted_ == "systemd") {
      warnings.push_back("using cgroupfs and not systemd: " + tried.status().message());
    }
    // Root could write anywhere in systemd's tree, so root uses cgroupfs only to stay under the
    // node's limits. Other users can write only where a cgroup is delegated to them.
    try_cgroupfs = escapes || (wanted_ == "auto" && ::geteuid() != 0);
  }
  if (try_cgroupfs) {
    const auto tried = trial("cgroupfs", possible_limits, pause);
    if (tried.ok()) {
      append(warnings, *tried);
      return Choice{"cgroupfs", warnings};
    }
    if (tried.status().code() == kWouldStopNode) code = kWouldStopNode;
    causes.push_back("through cgroupfs: " + tried.status().message());
  }
  RAYENV_TRY(pause());
  const auto rest = what + " on this node\n" + join(causes, "\n");
  if (possible_limits.binds()) return Status(code, "cannot enforce " + rest);
  return Choice{kNoManager, {"workers run without " + rest}};
}

Result<Strings> Managers::trial(const std::string& manager, const Limits& possible_limits,
                                const Pause& pause) {
  const auto name =
      node_name_ + "-trial-" + std::to_string(::getpid()) + "-" + std::to_string(++trials_);
  RAYENV_ASSIGN(plan,
                managers_.at(manager)->plan(*hierarchy_, {name, possible_limits, true}, pause));
  const auto place = plan->place();
  const auto group = plan->make(possible_limits, 0, pause);
  auto warnings = group.ok() ? group->enforce(possible_limits, {}) : group.status();
  if (warnings.ok()) append(*warnings, ineffective_preferences(*group, possible_limits));
  // Remove the trial even if the hook has been cancelled, since nothing else knows of this cgroup.
  int pauses_left = 500;
  const auto removed = remove(manager, place, [&] {
    ::usleep(2000);
    return --pauses_left > 0 ? Status() : error("cannot remove " + place + " in time");
  });
  return warnings.ok() && !removed.ok() ? removed : warnings;
}

void Managers::remove_dead_trials(const Pause& pause) {
  if (!hierarchy_.ok()) return;
  if (hierarchy_->unified()) return remove_dead_trials_below("/", "memory", pause);
  remove_dead_trials_below("/", "name=systemd", pause);
  for (const auto& controller : hierarchy_->controllers()) {
    remove_dead_trials_below("/", controller, pause);
  }
}

// A trial cgroup is in a slice, or where cgroupfs puts the workers, so only those cgroups are
// searched. A trial cgroup inside another node's unit is removed with that unit.
void Managers::remove_dead_trials_below(const fs::path& cgroup, const std::string& controller,
                                        const Pause& pause) {
  const auto workers = parent_for_workers(*hierarchy_, controller).value_or("/");
  const auto own_folder = hierarchy_->folder(cgroup, controller);
  if (!own_folder.ok()) {  // In a container, the mount may begin further down.
    if (cgroup == workers || !is_within(workers, cgroup)) return;
    return remove_dead_trials_below(cgroup / *workers.lexically_relative(cgroup).begin(),
                                    controller, pause);
  }
  for (const auto& folder : subfolders(*own_folder)) {
    const auto child = cgroup / folder.filename();
    const bool is_slice = child.extension() == ".slice";
    if (const auto pid = owner_of_trial(child.stem())) {
      if (is_running(static_cast<pid_t>(*pid))) continue;
      const auto unit = is_slice ? child.filename().string() + "\n" : "";
      (void)remove(is_slice ? "systemd" : "cgroupfs", unit + folder.string(), pause);
    } else if (is_slice || is_within(workers, child) || child == manager_cgroup()) {
      remove_dead_trials_below(child, controller, pause);
    }
  }
}

Result<Managers::Planned> Managers::plan(const std::string& manager, const std::string& worker_id,
                                         const Limits& possible_limits, bool exists,
                                         const Pause& pause) {
  RAYENV_TRY(hierarchy_.status());
  const PlanRequest request{
      .name = node_name_ + "-" + worker_id, .possible_limits = possible_limits, .exists = exists};
  auto made = managers_.at(manager)->plan(*hierarchy_, request, pause);
  // The node has been given a limit since the trial.
  if (made.status().code() == kWouldEscape)
    return plan("cgroupfs", worker_id, possible_limits, exists, pause);
  RAYENV_TRY(made.status());
  return Planned{manager, std::move(*made)};
}

Status Managers::remove(const std::string& manager, const std::string& place, const Pause& pause) {
  return managers_.at(manager)->remove(place, pause);
}

Result<std::string> Managers::examine_bus(const Pause& pause) const {
  if (wanted_ == "cgroupfs") return std::string("D-Bus is not needed, as the manager is cgroupfs");
  if (!systemd_runs()) return std::string("D-Bus is not needed, as systemd does not run here");
  const auto answer = Bus(pause).manager_number("DefaultTasksMax").status().context("D-Bus");
  RAYENV_TRY(::geteuid() == 0 ? answer.hint("install dbus, and run `systemctl start dbus`")
                              : answer);
  return std::string("systemd answers on D-Bus");
}

Result<std::string> Managers::examine_delegation(const Pause& pause) {
  const std::string what = "limits on CPU, memory and processes";
  const auto choice = choose({.cpu = 100, .memory = 512 * kMebibyte, .pids = 1000}, what, pause);
  if (choice.status().code() == kWouldStopNode) return choice.status();
  RAYENV_TRY(choice.status().hint(kAccessHint));
  return what + " are enforced through " + choice->manager + ", on cgroup " +
         (hierarchy_->unified() ? "v2" : "v1");
}

}  // namespace rayenv::cgroup
