#include "leftovers.h"

#include <csignal>

namespace rayenv::container {
namespace {

// podman mounts files such as /etc/hosts and /run/.containerenv from the container's own folder.
bool runs_in(const fs::path& process, const std::string& container_id) {
  const auto folder = "/" + container_id + "/userdata/";
  const auto mounts = read_file(process / "mountinfo").value_or("");
  if (mounts.find(folder) == std::string::npos) return false;
  // A line is ID PARENT DEVICE ROOT POINT ... Only inside the container is the folder in a ROOT.
  return std::ranges::any_of(split(mounts, '\n'), [&](const std::string& line) {
    const auto words = split(line, ' ');
    return words.size() > 3 && words[3].find(folder) != std::string::npos;
  });
}

}  // namespace

Status kill_processes_of(const Call& call, const std::string& container_id) {
  while (true) {
    bool found = false;
    std::error_code problem;
    for (fs::directory_iterator entry("/proc", problem), end; !problem && entry != end;
         entry.increment(problem)) {
      const auto pid =
          static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
      if (pid > 0 && runs_in(entry->path(), container_id) && ::kill(pid, SIGKILL) == 0)
        found = true;
    }
    if (!found) return {};
    RAYENV_TRY(call.wait(std::chrono::milliseconds(10)));
  }
}

}  // namespace rayenv::container
