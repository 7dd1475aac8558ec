// The node's or the pod's memory, counted as Ray's memory monitor counts it.
#pragma once

#include <rayenv/files.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

struct NodeMemory {
  // `root` is the folder that holds proc and sys.
  static NodeMemory read(const fs::path& root = "/");

  uint64_t total_bytes = 0;
  uint64_t used_bytes = 0;  // Without the page cache.
};

// The usage above which Ray's memory monitor kills a worker.
struct KillThreshold {
  // `system_config` is the cluster's _system_config as JSON, which overrides the variables.
  static KillThreshold read(const Environ& variables, const std::string& system_config);

  // Returns whether usage is so close to the threshold that templates must give their memory back.
  bool is_near(const NodeMemory& memory) const;

  double share = 0.95;
  double min_free_bytes = -1;  // Negative if unset.
};

}  // namespace rayenv::agent
