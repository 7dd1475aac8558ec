// One worker's cgroup as the kernel shows it, whoever made it.
#pragma once

#include "kernel/hierarchy.h"
#include "kernel/limits.h"

namespace rayenv::cgroup {

inline constexpr const char* kAccessHint =
    "run the node as root with a writable cgroup mount, or in a systemd unit with Delegate=yes";

struct Group {
  // The cgroup of this name in every hierarchy.
  static Group at(const Hierarchy& hierarchy, const fs::path& name);

  // The controller's folder, or an empty path.
  fs::path folder(const std::string& controller) const;
  // The text of one of its files, or nothing.
  std::string read(const std::string& controller, const char* file) const;

  // Writes each limit that its file does not show, and reads it back: systemd and the kernel both
  // accept limits that they do not apply. Gives the preferences that were not met.
  Result<Strings> enforce(Limits limits, const Limits& before) const;

  bool unified = false;
  fs::path name;  // As in /proc/PID/cgroup.
  // By controller. They are this cgroup's own, never an ancestor's, and need not exist.
  std::map<std::string, fs::path> folders = {};
  std::map<std::string, Status> lacks = {};  // Why a controller is missing, where that is known.
  Strings untried = {};                      // Controllers that a trial left switched off.
};

}  // namespace rayenv::cgroup
