// A worker's CPU and memory over the last few minutes.
#pragma once

#include <optional>
#include <string>

#include "agent/base/tasks.h"

namespace rayenv::agent {

class Usage {
 public:
  struct Sample {
    double unix_time;
    std::optional<double> cpus;  // The average number of CPUs used since the previous sample.
    double memory_bytes;
  };

  // Takes a sample. `published` is the value of RAYENV_FACT_USAGE, or "". A figure that the fact
  // lacks is read from /proc, for the process without its children.
  void sample(pid_t pid, const std::string& published);

  const std::vector<Sample>& samples() const { return samples_; }
  // Both limits are 0 if there is no limit.
  double cpu_limit() const { return cpu_limit_; }
  double memory_limit_bytes() const { return memory_limit_bytes_; }

 private:
  struct Counter {
    Clock::time_point time;
    double cpu_seconds;
    bool is_published;
  };

  std::vector<Sample> samples_;
  std::optional<Counter> last_;
  double cpu_limit_ = 0;
  double memory_limit_bytes_ = 0;
};

}  // namespace rayenv::agent
