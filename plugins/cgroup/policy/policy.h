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

// The resources of a lease. 0 means that the resource was not requested.
struct Grant {
  bool operator==(const Grant&) const = default;

  double cpus = 0;
  double memory_bytes = 0;
};

struct Decision {
  Limits limits;
  std::string memory_source;  // The origin of limits.memory, worded for the driver's messages.
  size_t whole_cpus = 0;      // How many CPUs the job asked for, if that is a whole number.
  // The CPU weight to write to the kernel. Unless the limits name a weight, it follows the grant,
  // so that a job without resource_control keeps its share beside a job with resource_control.
  uint64_t cpu_weight = kDefaultWeight;
};

struct Policy {
  // Fails if a limit exceeds its ceiling. `field` names the limits in the error message.
  Status check(const Limits& limits, const std::string& field) const;
  // The job's `cgroup` field overrides the grant, and the grant overrides the default. The ceiling
  // bounds the result.
  Decision decide(const Request& request, const Grant& grant) const;
  // Returns every kind of limit that some grant could bring, with amounts from a made-up grant.
  Limits possible_limits(const Request& request) const;
  // Returns whether one grant can bring a lower memory or memory_high than another grant.
  bool cap_varies(const Request& request) const;

  Request defaults;
  Limits ceiling;
};

}  // namespace rayenv::cgroup
