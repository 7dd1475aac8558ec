// The operator's settings: the plugin's options, and the RAY_CGROUP_* variables, which win.
#pragma once

#include <rayenv/value.hpp>

#include "policy.h"

namespace rayenv::cgroup {

struct Options {
  static constexpr const char* kNames =
      "manager,mount_path,unified_hierarchy,use_cpuset,move_other_processes,default,ceiling";

  static Result<Options> read(const Value& options, const CpuSet& node_cpus);

  std::string manager = "auto";
  std::optional<fs::path> mount_path;
  std::optional<bool> unified_hierarchy;
  bool use_cpuset = false;
  bool move_other_processes = false;
  Policy policy;
};

}  // namespace rayenv::cgroup
