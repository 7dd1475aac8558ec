// A cgroup's counters.
#pragma once

#include <chrono>

#include "kernel/group.h"

namespace rayenv::cgroup {

// The memory that reclaim cannot take back without swap.
struct HeldMemory {
  static HeldMemory read(const Group& group);

  uint64_t private_bytes = 0;
  uint64_t shared_bytes = 0;  // Pages of the object store and of tmpfs that it touched first.
};

// The lower of the cgroup's hard cap and its memory.high. Nothing if it has neither.
Amount current_memory_cap(const Group& group);

// How many forks the pids limit has refused.
uint64_t refused_forks(const Group& group);

// How many threads in this folder's cgroup, and below it, are running or wait for a core. The
// calling thread is not counted.
size_t runnable_threads(const fs::path& folder);

// False only if the counters show that the cgroup never ran into its own memory cap.
bool may_have_met_cap(const Group& group);

// Turns the counters into the lines of `rayenv status`, and the dashboard's numbers.
class Meter {
 public:
  // By fact name.
  std::map<std::string, std::string> read(const Group& group, const Limits& limits);
  // The CPUs that the cgroup used between the last two reads. Nothing before that is known.
  std::optional<double> cpus() const { return cpus_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::string cpu_use(double seconds);

  Clock::time_point sampled_ = Clock::now();
  double cpu_seconds_ = 0;
  std::optional<double> cpus_;
  // For kernels that keep no peak of their own.
  uint64_t most_memory_ = 0;
  uint64_t most_pids_ = 0;
};

// Tells when the kernel has killed one of a cgroup's processes for lack of memory.
class OomWatch {
 public:
  void start(const Group& group);
  // Whether it has since the last call. Nothing if the counter is gone.
  std::optional<bool> take(const Group& group);
  // The same after the worker's death, when it also looks for other traces.
  std::optional<bool> take_last(const Group& group);

 private:
  uint64_t kills_ = 0;
  UniqueFd events_;  // v1 only. It outlasts the cgroup.
};

}  // namespace rayenv::cgroup
