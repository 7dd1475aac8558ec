#include "agent/cli/node_parts.h"

#include <set>

namespace rayenv::agent {
namespace {

// Returns whether `args` is Python running a script or module whose name ends with `ending`. A
// command that merely has that name as an argument does not count.
bool runs(const Strings& args, std::string_view ending) {
  if (args.empty() || fs::path(args[0]).filename().native().find("python") == std::string::npos)
    return false;
  const auto program = std::find_if(args.begin() + 1, args.end(),
                                    [](const auto& arg) { return !arg.starts_with('-'); });
  return program != args.end() && program->ends_with(ending);
}

bool is_blocking_start(const Strings& args) {
  return contains(args, "start") && contains(args, "--block") &&
         (runs(args, "ray") || runs(args, "rayenv") || runs(args, "ray.scripts.scripts"));
}

bool names_session(const Strings& args, const LiveNode& node) {
  return !node.session_dir.empty() && std::ranges::any_of(args, [&](const std::string& arg) {
    return arg.ends_with("=" + node.session_dir) || arg.ends_with("=" + node.session_dir + "/logs");
  });
}

}  // namespace

NodeParts::NodeParts(const LiveNode& node) : raylet_(node.raylet) {
  const auto all = own_processes();
  for (const auto& part : {node.raylet, node.gcs}) {
    if (!part) continue;
    known_[part->pid] = *part;
    // Include a parent `ray start --block`, which would wait forever after its children exit
    // cleanly.
    const auto parent = Process::read(part->parent);
    if (parent && is_blocking_start(parent->args())) known_[parent->pid] = *parent;
  }
  if (node.gcs) add_head_services(node, all);
  add_log_monitors(node, all);
}

// The cluster's other nodes on this machine also name the session folder, so the program must match
// too.
void NodeParts::add_head_services(const LiveNode& node, const std::vector<Process>& all) {
  for (const auto& process : all) {
    const auto args = process.args();
    const bool is_service = runs(args, "/ray/autoscaler/_private/monitor.py") ||
                            runs(args, "/ray/autoscaler/v2/monitor.py") ||
                            runs(args, "/ray/dashboard/dashboard.py");
    if ((is_service && names_session(args, node)) ||
        (runs(args, "ray.util.client.server") && flag_value(args, "--node-id=") == node.node_id)) {
      known_[process.pid] = process;
    }
  }
}

// A log monitor's command does not name its node. So each monitor is paired with the raylet in its
// process group that started closest in time. A monitor with no raylet is assigned to the cluster's
// last node on this machine.
void NodeParts::add_log_monitors(const LiveNode& node, const std::vector<Process>& all) {
  std::vector<Process> monitors;
  std::vector<Process> raylets;
  for (const auto& process : all) {
    const auto args = process.args();
    if (!names_session(args, node)) continue;
    if (runs(args, "/ray/_private/log_monitor.py")) monitors.push_back(process);
    if (process.name == "raylet") raylets.push_back(process);
  }
  std::set<std::tuple<int64_t, pid_t, pid_t>> pairs;
  for (const auto& monitor : monitors) {
    for (const auto& raylet : raylets) {
      if (monitor.group != raylet.group) continue;
      pairs.emplace(std::abs(monitor.start_ticks - raylet.start_ticks), monitor.pid, raylet.pid);
    }
  }
  std::map<pid_t, pid_t> partners;
  for (const auto& [distance, monitor, raylet] : pairs) {
    if (partners.contains(monitor) || partners.contains(raylet)) continue;
    partners[monitor] = raylet;
    partners[raylet] = monitor;
  }
  const bool is_last = raylets.size() <= (node.raylet ? 1U : 0U);
  for (const auto& monitor : monitors) {
    if (is_last || (node.raylet && partners[monitor.pid] == node.raylet->pid)) {
      known_[monitor.pid] = monitor;
    }
  }
}

// A raylet's descendants have its pid in RAY_RAYLET_PID, even after they are reparented.
bool NodeParts::descends_from_raylet(const Process& process) const {
  return raylet_ && process.start_ticks >= raylet_->start_ticks &&
         lookup(process.variables(), "RAY_RAYLET_PID") == std::to_string(raylet_->pid) &&
         process.pid_namespace() == Process::read(::getpid()).value_or(Process()).pid_namespace();
}

std::vector<Process> NodeParts::refresh() {
  std::erase_if(known_, [](const auto& item) { return !item.second.is_alive(); });
  const auto all = own_processes();
  for (const auto& process : all) {
    if (descends_from_raylet(process)) known_[process.pid] = process;
  }
  for (size_t before = 0; std::exchange(before, known_.size()) != known_.size();) {
    for (const auto& process : all) {
      if (known_.contains(process.parent)) known_[process.pid] = process;
    }
  }
  std::vector<Process> alive;
  for (const auto& [pid, process] : known_) {
    if (pid != ::getpid()) alive.push_back(process);  // A job may stop its own node.
  }
  return alive;
}

}  // namespace rayenv::agent
