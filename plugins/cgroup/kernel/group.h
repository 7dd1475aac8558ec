// One worker's cgroup as the kernel shows it, whichever manager created the cgroup.
#pragma once

#include "kernel/hierarchy.h"
#include "kernel/limits.h"

namespace rayenv::cgroup {

inline constexpr const char* kAccessHint =
    "run the node as root with a writable cgroup mount, or in a systemd unit with Delegate=yes";

struct Group {
  // Returns the cgroup with this name in every hierarchy.
  static Group at(const Hierarchy& hierarchy, const fs::path& name);

  // Returns the controller's folder, or an empty path.
  fs::path folder(const std::string& controller) const;
  // Returns the text of one of the controller's files, or "".
  std::string read(const std::string& controller, const char* file) const;

  // Writes each limit that the kernel does not show yet, and reads the limit back, because systemd
  // and the kernel both accept limits that they do not apply. Lifts the limits that only `before`
  // has. Returns a warning for each preference that was not met.
  Result<Strings> enforce(Limits limits, const Limits& before) const;

  bool unified = false;
  fs::path name;  // As in /proc/PID/cgroup.
  // This cgroup's own folders (never an ancestor's), by controller. They may not exist.
  std::map<std::string, fs::path> folders = {};
  std::map<std::string, Status> lacks = {};  // Why a controller is missing, if known.
  Strings untried = {};                      // Controllers that a trial left disabled.
};

}  // namespace rayenv::cgroup
