#include "agent/warm/inheritance.h"

#include <sys/resource.h>

#include <rayenv/text.hpp>

namespace rayenv::agent {
namespace {

fs::path proc_file(pid_t pid, const char* name) {
  return fs::path("/proc") / std::to_string(pid) / name;
}

// Returns the rest of the line that starts with `label`, or "".
std::string line_after(const std::string& text, const std::string& label) {
  for (const auto& line : split(text, '\n')) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return "";
}

std::string cgroup_of(pid_t pid) {
  return line_after(read_file(proc_file(pid, "cgroup")).value_or(""), "0::");
}

}  // namespace

Result<Inheritance> Inheritance::of(pid_t launcher) {
  RAYENV_ASSIGN(status, read_file(proc_file(launcher, "status")));
  rlimit files{};
  const pid_t group = ::getpgid(launcher);  // 0 if the leader is in another pid namespace.
  if (group < 0 || ::prlimit(launcher, RLIMIT_NOFILE, nullptr, &files) != 0) {
    return system_error("cannot inspect the launcher");
  }
  // In some sandboxes, /proc lacks these lines.
  const auto blocked = line_after(status, "SigBlk:");
  const auto umask = line_after(status, "Umask:");
  if (blocked.empty() || umask.empty()) return error("/proc gives no signal mask or no umask");
  const auto cgroup = cgroup_of(launcher);
  return Inheritance{std::strtoull(blocked.c_str(), nullptr, 16),
                     std::strtoull(line_after(status, "SigIgn:").c_str(), nullptr, 16),
                     std::strtoull(umask.c_str(), nullptr, 8),
                     files.rlim_cur,
                     cgroup == cgroup_of(::getpid()) ? "" : cgroup,
                     group == launcher ? 0 : group};
}

Status move_to_cgroup(pid_t pid, const std::string& cgroup) {
  if (cgroup.empty()) return {};
  const auto path = "/sys/fs/cgroup" + cgroup + "/cgroup.procs";
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file && write_all(file.get(), std::to_string(pid))) return {};
  return system_error("cannot write " + path);
}

Status copy_oom_score_adj(pid_t from, pid_t to) {
  const auto value = read_file(proc_file(from, "oom_score_adj"));
  // Some sandboxes' /proc lacks the file, and then the raylet has set nothing either.
  if (!value.ok() || *value == read_file(proc_file(to, "oom_score_adj")).value_or("")) return {};
  return write_file(proc_file(to, "oom_score_adj"), *value);
}

}  // namespace rayenv::agent
