// Where this machine's cgroups are mounted.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::cgroup {

class Hierarchy {
 public:
  static Result<Hierarchy> detect();

  // True for v2. A hybrid machine keeps its controllers in v1.
  bool unified() const { return unified_; }
  // The process's cgroup, as /proc/PID/cgroup names it.
  Result<fs::path> cgroup_of(pid_t pid, const std::string& controller) const;
  // That cgroup's folder.
  Result<fs::path> folder(const fs::path& cgroup, const std::string& controller) const;

 private:
  struct Mount {
    fs::path point;
    fs::path root;  // The cgroup that is mounted there.
    Strings controllers;
  };

  bool unified_ = false;
  std::vector<Mount> mounts_;
};

// Writes to one of a cgroup's files, which must exist.
Status write_control(const fs::path& file, const std::string& value);

}  // namespace rayenv::cgroup
