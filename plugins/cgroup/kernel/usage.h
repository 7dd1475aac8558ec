// A cgroup's counters.
#pragma once

#include <chrono>

#include "kernel/group.h"

namespace rayenv::cgroup {

// The memory that the kernel cannot reclaim without swap.
struct HeldMemory {
  static HeldMemory read(const Group& group);

  uint64_t private_bytes = 0;
  uint64_t shared_bytes = 0;  // Object store and tmpfs pages that the cgroup touched first.
};

// Returns the lower of the cgroup's hard cap and its memory.high, or nullopt if neither is set.
Amount current_memory_cap(const Group& group);

// Returns how many forks the pids limit has refused.
uint64_t refused_forks(const Group& group);

// Returns how many threads in or below this folder's cgroup are running or waiting for a core. The
// calling thread is not counted.
size_t runnable_threads(const fs::path& folder);

// Returns false only if the counters show that the cgroup never hit its own memory cap.
bool may_have_hit_cap(const Group& group);

// Turns the counters into the lines of `rayenv status`, and the dashboard's numbers.
class Meter {
 public:
  // Returns the value of each fact, by name.
  std::map<std::string, std::string> read(const Group& group, const Limits& limits);
  // Returns the CPUs used between the last two samples, or nullopt if that is not yet known.
  std::optional<double> cpus() const { return cpus_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::string cpu_use(double seconds);

  Clock::time_point sampled_ = Clock::now();
  double cpu_seconds_ = 0;
  std::optional<double> cpus_;
  // The highest values seen, for kernels that record no peak.
  uint64_t peak_memory_ = 0;
  uint64_t peak_pids_ = 0;
};

// Detects OOM kills of a cgroup's processes.
class OomWatch {
 public:
  void start(const Group& group);
  // Returns whether there was an OOM kill since the last call, or nullopt if the counter is gone.
  std::optional<bool> take(const Group& group);
  // Like take(), for use after the worker's death. On v1 it also checks the OOM events.
  std::optional<bool> take_last(const Group& group);

 private:
  uint64_t kills_ = 0;
  UniqueFd events_;  // An eventfd for OOM events, on v1 only. It outlasts the cgroup.
};

}  // namespace rayenv::cgroup
