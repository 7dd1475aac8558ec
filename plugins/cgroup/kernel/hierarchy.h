// Where this machine's cgroups are mounted.
#pragma once

#include "kernel/control.h"

namespace rayenv::cgroup {

// The leaf cgroup for the node's own processes while workers have cgroups below the node's cgroup.
inline constexpr const char* kNodeLeaf = "rayenv-node";

class Hierarchy {
 public:
  // Finds the mounts at and below `top`. If `unified` is unset, chooses v1 when the memory or cpu
  // controller is mounted as v1.
  static Result<Hierarchy> detect(const fs::path& top, std::optional<bool> unified);

  // Returns true for v2. A hybrid machine counts as v1, which is where its controllers are.
  bool unified() const { return unified_; }
  // Returns the controllers that rayenv uses. "devices" counts as a controller on v2 too.
  Strings controllers() const;
  // Returns the process's cgroup, as /proc/PID/cgroup names it.
  Result<fs::path> cgroup_of(pid_t pid, const std::string& controller) const;
  // Returns the cgroup in which the node was started.
  Result<fs::path> node_cgroup(const std::string& controller) const;
  Result<fs::path> folder(const fs::path& cgroup, const std::string& controller) const;
  // Returns the cgroup's folder in every mounted hierarchy, since a container runtime creates all
  // of them. Returns an empty list on v2.
  Strings v1_folders(const fs::path& cgroup) const;

 private:
  struct Mount {
    fs::path point;
    fs::path root;  // The cgroup that is mounted at `point`.
    Strings controllers;
  };

  void find_namespace_root(Mount& mount) const;

  fs::path top_;
  bool unified_ = false;
  std::vector<Mount> mounts_;
  std::vector<Mount> hybrid_mounts_;  // The v2 mounts of a machine whose controllers are in v1.
};

// Returns whether `path` is `ancestor` or lies below `ancestor`.
bool is_within(const fs::path& path, const fs::path& ancestor);

}  // namespace rayenv::cgroup
