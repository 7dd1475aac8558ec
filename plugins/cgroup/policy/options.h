// The operator's settings: the plugin's options, and the RAY_CGROUP_* variables that override them.
#pragma once

#include <rayenv/value.hpp>

#include "policy/policy.h"

namespace rayenv::cgroup {

struct Options {
  static constexpr const char* kSchema = R"({"properties": {
    "manager": {"default": "auto", "description": "systemd or cgroupfs"},
    "mount_path": {"type": "string", "default": "/sys/fs/cgroup", "description": "where cgroups are"},
    "unified_hierarchy": {"default": "auto", "description": "true for cgroup v2, false for v1"},
    "use_cpuset": {"default": false, "description": "whole CPUs get cores of their own"},
    "move_other_processes": {"default": false, "description": "cgroupfs may move what is not Ray's"},
    "default": {
      "type": "object", "default": {"cgroup": {}, "resource_control": {"enable": false}},
      "description": "for every worker"
    },
    "ceiling": {"type": "object", "default": {}, "description": "limits that no worker may exceed"}
  }})";

  static Result<Options> read(const Value& options, const CpuSet& node_cpus);

  std::string manager = "auto";
  std::optional<fs::path> mount_path;
  std::optional<bool> unified_hierarchy;
  bool use_cpuset = false;
  bool move_other_processes = false;
  Policy policy;
};

}  // namespace rayenv::cgroup
