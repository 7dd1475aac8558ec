#include "agent/base/orphans.h"

#include <csignal>

#include "agent/base/folders.h"
#include "agent/base/process.h"

namespace rayenv::agent {
namespace {

constexpr const char* kOwnerVariable = "RAYENV_OWNER";

struct Identity {
  std::string session;
  std::string start_time;  // Empty for a process that is dead.
};

Identity identity_of(const fs::path& process) {
  const auto line = read_file(process / "stat").value_or("");
  const auto fields = split(line.substr(line.rfind(')') + 1), ' ');
  return fields.size() < 20 || fields[0] == "Z" ? Identity() : Identity{fields[3], fields[19]};
}

std::string pid_namespace_of(const fs::path& process) {
  std::error_code ignored;
  return fs::read_symlink(process / "ns/pid", ignored);
}

bool is_orphan(const fs::path& process) {
  const auto variables = parse_environ(split(read_file(process / "environ").value_or(""), '\0'));
  const auto mark = split(lookup(variables, kOwnerVariable), ',');
  return mark.size() == 4 && !variables.contains("RAY_JOB_ID") &&
         mark[3] == pid_namespace_of("/proc/self") && mark[2] == identity_of(process).session &&
         mark[1] != identity_of(fs::path("/proc") / mark[0]).start_time;
}

}  // namespace

Environ with_owner(Environ variables) {
  static const auto kMark = [] {
    const auto own = identity_of("/proc/self");
    return join(
        {std::to_string(::getpid()), own.start_time, own.session, pid_namespace_of("/proc/self")},
        ",");
  }();
  variables[kOwnerVariable] = kMark;
  return variables;
}

size_t kill_orphans() {
  constexpr int kMostPasses = 10;  // One may have forked just before it was killed.
  size_t total = 0;
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const auto before = total;
    for (const auto& process : list_folder("/proc")) {
      const auto pid = static_cast<pid_t>(std::strtol(process.filename().c_str(), nullptr, 10));
      struct stat info {};
      if (pid <= 0 || ::stat(process.c_str(), &info) != 0 || info.st_uid != ::geteuid()) continue;
      // Opened first, so that the signal cannot reach a later process of that id.
      const auto pidfd = open_pidfd(pid);
      if (!pidfd.ok() || !is_orphan(process)) continue;
      send_signal(*pidfd, SIGKILL);
      ends_within(*pidfd, std::chrono::milliseconds(100));
      ++total;
    }
    if (total == before) break;
  }
  return total;
}

}  // namespace rayenv::agent
