#include "node_processes.h"

#include <rayenv/text.hpp>

namespace rayenv::cgroup {
namespace {

fs::path proc(pid_t pid) { return "/proc/" + std::to_string(pid); }

// STATE PARENT ..., or nothing if there is no such process.
Strings stat_of(pid_t pid) {
  const auto line = read_file(proc(pid) / "stat").value_or("");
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

bool is_running(pid_t pid) {
  const auto words = stat_of(pid);
  return !words.empty() && words[0] != "Z";
}

std::string describe_process(pid_t pid) {
  return std::to_string(pid) + " (" +
         std::string(trim(read_file(proc(pid) / "comm").value_or(""))) + ")";
}

}  // namespace rayenv::cgroup
