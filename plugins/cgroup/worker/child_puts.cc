#include "worker/child_puts.h"

#include <sys/file.h>

#include <chrono>

namespace rayenv::cgroup {

Status ChildPuts::create(const Group& group) const {
  std::error_code problem;
  fs::create_directories(folder_, problem);
  if (problem) return system_error("cannot make " + folder_.string(), problem.value());
  // On v1 the cap on memory may never be above the cap on memory and swap.
  auto files = group.unified ? Strings{"memory.max", "memory.high"}
                             : Strings{"memory.memsw.limit_in_bytes", "memory.limit_in_bytes"};
  for (auto& file : files) file = group.folder("memory") / file;
  return write_file(folder_ / "limits", join(files, "\n"));
}

UniqueFd ChildPuts::lock(const Pause& pause) const {
  UniqueFd file(::open((folder_ / "limits").c_str(), O_RDWR | O_CLOEXEC));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (file && ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() > deadline || !pause().ok()) break;
  }
  return file;
}

Puts ChildPuts::read() const {
  Puts sums;
  std::error_code problem;
  for (fs::directory_iterator entry(folder_, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    const std::string name = entry->path().filename();
    const auto pid = to_number(name.substr(0, name.find('-')));
    const auto words = pid ? split(read_control(entry->path()), ' ') : Strings();
    if (words.size() != 2) continue;
    // A child that died in the middle of a write adds no more pages.
    (is_running(static_cast<pid_t>(*pid)) ? sums.pending_bytes : sums.total_bytes) +=
        to_number(words[0]).value_or(0);
    sums.total_bytes += to_number(words[1]).value_or(0);
  }
  return sums;
}

}  // namespace rayenv::cgroup
