// Sets of CPUs.
#pragma once

#include <sys/types.h>

#include <rayenv/result.hpp>
#include <set>

namespace rayenv::cgroup {

using CpuSet = std::set<unsigned>;

// These two functions use the kernel's list notation, such as "0-3,8".
Result<CpuSet> parse_cpu_set(std::string_view text);
std::string format_cpu_set(const CpuSet& cpus);

// Returns the CPUs on which the process may run, or an empty set if the process is gone.
CpuSet affinity_of(pid_t pid);
void set_affinity(pid_t pid, const CpuSet& cpus);

}  // namespace rayenv::cgroup
