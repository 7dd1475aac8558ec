#include "kernel/node_processes.h"

#include "kernel/control.h"

namespace rayenv::cgroup {
namespace {

fs::path proc(pid_t pid) { return "/proc/" + std::to_string(pid); }

// Returns the stat fields from the state on (STATE PARENT ...), or none if the process is gone.
Strings stat_of(pid_t pid) {
  const auto line = read_file(proc(pid) / "task" / std::to_string(pid) / "stat").value_or("");
  return split(line.substr(line.rfind(')') + 1), ' ');
}

pid_t parent_of(pid_t pid) {
  const auto words = stat_of(pid);
  return words.size() > 1 ? std::stoi(words[1]) : 0;
}

}  // namespace

bool NodeProcesses::includes(pid_t pid) const {
  std::error_code ignored;
  const pid_t starter = started ? parent_of(raylet) : ::getppid();
  const bool starter_counts = !started || fs::equivalent(proc(starter) / "exe", python, ignored);
  for (; pid > 0; pid = parent_of(pid)) {
    if (pid == ::getpid() || pid == raylet || (pid == starter && starter_counts)) return true;
    const auto args = read_file(proc(pid) / "cmdline").value_or("");
    if (!session_dir.empty() && args.find("=" + session_dir) != std::string::npos) return true;
  }
  return false;
}

std::optional<double> NodeProcesses::cpus() const {
  // The value is NAME,AMOUNT,NAME,AMOUNT... A node with no CPUs has no CPU entry.
  constexpr std::string_view kFlag = "--static_resource_list=";
  for (const auto& arg : split(read_file(proc(raylet) / "cmdline").value_or(""), '\0')) {
    if (!arg.starts_with(kFlag)) continue;
    const auto words = split(arg.substr(kFlag.size()), ',');
    for (size_t i = 0; i + 1 < words.size(); i += 2) {
      if (words[i] == "CPU") return std::strtod(words[i + 1].c_str(), nullptr);
    }
    return 0;
  }
  return {};
}

bool is_runnable(pid_t thread) {
  const auto words = stat_of(thread);
  return !words.empty() && words[0] == "R";
}

bool is_running(pid_t pid) {
  const auto words = stat_of(pid);
  return !words.empty() && words[0] != "Z";
}

std::string describe_process(pid_t pid) {
  return std::to_string(pid) + " (" + read_control(proc(pid) / "comm") + ")";
}

}  // namespace rayenv::cgroup
