// Where this machine's cgroups are mounted.
#pragma once

#include "kernel/control.h"

namespace rayenv::cgroup {

// Where the node's own processes go while workers have cgroups below the node's cgroup.
inline constexpr const char* kNodeLeaf = "rayenv-node";

class Hierarchy {
 public:
  // Looks at and below `top`. Unless told, it takes v1 if any controller is mounted that way.
  static Result<Hierarchy> detect(const fs::path& top, std::optional<bool> unified);

  // True for v2. A hybrid machine keeps its controllers in v1.
  bool unified() const { return unified_; }
  // Those that rayenv uses, with "devices" as one on v2 too.
  Strings controllers() const;
  // The process's cgroup, as /proc/PID/cgroup names it.
  Result<fs::path> cgroup_of(pid_t pid, const std::string& controller) const;
  // The cgroup in which the node was started.
  Result<fs::path> node_cgroup(const std::string& controller) const;
  Result<fs::path> folder(const fs::path& cgroup, const std::string& controller) const;
  // On v1, the folders of that name in every hierarchy, all of which a container runtime makes.
  Strings twins(const fs::path& cgroup) const;

 private:
  struct Mount {
    fs::path point;
    fs::path root;  // The cgroup that is mounted there.
    Strings controllers;
  };

  void find_namespace_root(Mount& mount) const;

  fs::path top_;
  bool unified_ = false;
  std::vector<Mount> mounts_;
  std::vector<Mount> hybrid_mounts_;  // Of v2, where the controllers are in v1.
};

// Whether `path` is `ancestor` or lies below it.
bool is_within(const fs::path& path, const fs::path& ancestor);

}  // namespace rayenv::cgroup
