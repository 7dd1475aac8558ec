// What a worker is held to, and the kernel's files for it.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::cgroup {

inline constexpr uint64_t kPeriodMicroseconds = 100000;

// One value in one of a cgroup's files.
struct Setting {
  std::string limit;  // The field that asked for it.
  std::string controller;
  std::string file;
  std::string value;
  bool required = true;  // If not, a kernel that lacks the file has no use for it.
};

struct Limits {
  bool empty() const { return !cpus && !memory_bytes; }
  // CPU time in each period.
  uint64_t quota_microseconds() const;
  std::vector<Setting> settings(bool unified) const;
  // "cpu 0.5, memory 512MiB"
  std::string describe() const;

  std::optional<double> cpus;
  std::optional<uint64_t> memory_bytes;
};

// Fails unless the cgroup's file holds the setting. systemd accepts limits that it cannot apply.
Status verify(const Setting& setting, const fs::path& folder);

}  // namespace rayenv::cgroup
