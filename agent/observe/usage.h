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
    std::optional<double> cpus;  // Since the sample before.
    double memory_bytes;
  };

  // `published` is RAYENV_FACT_USAGE, or "". What it lacks is read from the process alone.
  void sample(pid_t pid, const std::string& published);

  const std::vector<Sample>& samples() const { return samples_; }
  double cpu_limit() const { return cpu_limit_; }  // These two are 0 for no limit.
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
