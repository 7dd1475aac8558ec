// Decides a worker's limits from the job's fields, the scheduler's grant and the operator's
// options.
#pragma once

#include "kernel/limits.h"

namespace rayenv::cgroup {

// The `resource_control` field.
struct ResourceControl {
  bool follows_cpu() const { return enable && cpu_enabled; }
  bool follows_memory() const { return enable && memory_enabled; }

  bool enable = false;
  bool cpu_enabled = true;
  bool memory_enabled = true;
  bool cpu_strict_usage = false;
  bool memory_strict_usage = false;
};

struct Request {
  Limits limits = {};
  ResourceControl control = {};
};

// 0: not asked for.
struct Grant {
  bool operator==(const Grant&) const = default;

  double cpus = 0;
  double memory_bytes = 0;
};

struct Decision {
  Limits limits;
  std::string memory_source;  // Where limits.memory is from, in words for the driver.
  size_t whole_cpus = 0;      // How many CPUs the job asked for, if that is a whole number.
  // The weight that the kernel gets. Unless the limits name one it follows the grant, so that a job
  // without resource_control keeps its share beside a job with it.
  uint64_t cpu_weight = kUsualWeight;
};

struct Policy {
  // Fails if a limit passes its ceiling. `field` is its name in the message.
  Status check(const Limits& limits, const std::string& field) const;
  // The job's `cgroup` wins over the grant, and the grant over the default. The ceiling bounds all.
  Decision decide(const Request& request, const Grant& grant) const;
  // Has every kind of limit that some grant would bring.
  Limits reach(const Request& request) const;
  // Whether one grant can bring a lower memory or memory_high than another.
  bool cap_varies(const Request& request) const;

  Request defaults;
  Limits ceiling;
};

}  // namespace rayenv::cgroup
