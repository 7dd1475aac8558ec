// Sets of CPUs.
#pragma once

#include <sys/types.h>

#include <rayenv/result.hpp>
#include <set>

namespace rayenv::cgroup {

using CpuSet = std::set<unsigned>;

// The kernel's notation: "0-3,8".
Result<CpuSet> parse_cpu_set(std::string_view text);
std::string format_cpu_set(const CpuSet& cpus);

// Where the process may run. Empty if it is gone.
CpuSet affinity_of(pid_t pid);
void set_affinity(pid_t pid, const CpuSet& cpus);

}  // namespace rayenv::cgroup
