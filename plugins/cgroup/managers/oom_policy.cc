#include "managers/oom_policy.h"

#include "managers/bus.h"

namespace rayenv::cgroup {
namespace {

struct NodeUnit {
  std::string name;
  std::string oom_policy;
};

// Returns the agent's unit in this systemd instance. systemd resolves the name "self" from the
// caller's credentials, so this also works from a cgroup or PID namespace.
Result<NodeUnit> ask_for_own_unit(Bus bus) {
  const auto id = bus.unit_text("self", "Unit", "Id");
  if (id.status().code() != RAYENV_NOT_FOUND) RAYENV_TRY(id.status());
  const auto name = id.value_or("");  // Empty outside any unit, as in a Slurm job's cgroup.
  const bool is_scope = name.ends_with(".scope");
  if (!is_scope && !name.ends_with(".service")) return NodeUnit{name, "continue"};
  const auto policy = bus.unit_text(name, is_scope ? "Scope" : "Service", "OOMPolicy");
  // A systemd that does not know the property ignores OOM kills.
  if (policy.status().code() == RAYENV_NOT_FOUND) return NodeUnit{name, "continue"};
  RAYENV_TRY(policy.status());
  return NodeUnit{name, *policy};
}

Status check_own_unit(const Result<NodeUnit>& unit) {
  if (unit.ok() && unit->oom_policy == "continue") return {};
  const auto text =
      unit.ok() ? "a worker that exceeded its memory limit would end the whole node, because " +
                      unit->name + " has OOMPolicy=" + unit->oom_policy
                : "a worker that exceeded its memory limit might end the whole node, whose "
                  "OOMPolicy cannot be read: " +
                      unit.status().message();
  return Status(kWouldStopNode, text)
      .hint("start the node in a unit with OOMPolicy=continue, or leave out the memory limit");
}

// Returns the UID of the user manager whose cgroup contains `cgroup`, or "".
std::string user_manager_above(const fs::path& cgroup) {
  constexpr std::string_view kPrefix = "user@";
  for (const auto& part : cgroup) {
    if (part.native().starts_with(kPrefix) && part.extension() == ".service") {
      return part.stem().native().substr(kPrefix.size());
    }
  }
  return "";
}

}  // namespace

Status OomPolicy::check(const Hierarchy& hierarchy, const Pause& pause) {
  // On cgroup v1 systemd does not see OOM kills.
  if (node_survives_ || !hierarchy.unified() || !is_present("/run/systemd/system")) return {};
  // Root asks on systemd's private socket, which needs no D-Bus daemon.
  const bool is_root = ::geteuid() == 0;
  auto system_unit =
      ask_for_own_unit(is_root ? Bus(pause, Bus::kPrivateSocket, "/run/systemd/private")
                               : Bus(pause, Bus::kSystemBus));
  if (is_root && !system_unit.ok()) system_unit = ask_for_own_unit(Bus(pause, Bus::kSystemBus));
  // Users other than root can create cgroups only in a delegated unit, whose default policy is
  // continue. So for those users a policy that cannot be read is not an error.
  if (is_root || system_unit.ok()) RAYENV_TRY(check_own_unit(system_unit));
  const auto user = user_manager_above(hierarchy.node_cgroup("memory").value_or("/"));
  if (!user.empty()) {
    const auto socket = "/run/user/" + user + "/systemd/private";
    RAYENV_TRY(check_own_unit(ask_for_own_unit(Bus(pause, Bus::kPrivateSocket, socket))));
  }
  node_survives_ = system_unit.ok();
  return {};
}

}  // namespace rayenv::cgroup
