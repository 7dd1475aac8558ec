// A worker's resource limits. Weights and memory_low are "preferences": a node that cannot apply a
// preference gives a warning, while any other limit that cannot be enforced is an error.
#pragma once

#include <map>

#include "kernel/control.h"
#include "kernel/cpus.h"
#include "kernel/devices.h"

namespace rayenv::cgroup {

inline constexpr uint64_t kMebibyte = uint64_t{1} << 20;
// The weight of a cgroup that is given none, and the weight of one granted CPU.
inline constexpr uint64_t kDefaultWeight = 100;
inline constexpr uint64_t kMaxWeight = 10000;

using Rates = std::map<DeviceNumber, uint64_t>;  // Bytes a second, by disk.

// The members are the keys of the `cgroup` field.
struct Limits {
  bool operator==(const Limits&) const = default;
  bool empty() const { return *this == Limits(); }
  // A memory cap implies no swap by default. Otherwise a worker at its cap would grow into swap.
  Amount swap_cap() const { return memory && !memory_swap ? Amount(0) : memory_swap; }
  // Returns whether any limit is set that is not a preference.
  bool binds() const;
  // Copies each limit that is set in `other`.
  void overlay(const Limits& other);
  // Returns text such as "cpu 0.5, memory 512MiB".
  std::string describe() const;

  Amount cpu = {};  // In hundredths of a CPU, to which systemd rounds at each reload.
  Amount cpu_weight = {};
  Amount memory = {};
  Amount memory_high = {};
  Amount memory_low = {};
  Amount memory_swap = {};
  Amount pids = {};
  Amount io_weight = {};
  std::optional<CpuSet> cpuset = {};
  Rates io_read = {};
  Rates io_write = {};
  std::optional<Devices> devices = {};
};

// Describes a key of the `cgroup` field that holds a single number.
struct AmountKey {
  enum Unit { kCpus, kBytes, kCount };

  std::string format(uint64_t amount) const;

  const char* name;
  Amount Limits::*member;
  Unit unit;
  uint64_t least;
  uint64_t most;
  bool binds;  // False for a preference.
};

// Below 4MiB no process can start. Above 2^22 the kernel refuses a count of processes.
inline constexpr std::array<AmountKey, 8> kAmountKeys{{
    {"cpu", &Limits::cpu, AmountKey::kCpus, 1, 10000000, true},
    {"cpu_weight", &Limits::cpu_weight, AmountKey::kCount, 1, kMaxWeight, false},
    {"memory", &Limits::memory, AmountKey::kBytes, 4 * kMebibyte, UINT64_MAX, true},
    {"memory_high", &Limits::memory_high, AmountKey::kBytes, 4 * kMebibyte, UINT64_MAX, true},
    {"memory_low", &Limits::memory_low, AmountKey::kBytes, 0, UINT64_MAX, false},
    {"memory_swap", &Limits::memory_swap, AmountKey::kBytes, 0, UINT64_MAX, true},
    {"pids", &Limits::pids, AmountKey::kCount, 1, 1 << 22, true},
    {"io_weight", &Limits::io_weight, AmountKey::kCount, 1, kMaxWeight, false},
}};

struct RateKey {
  const char* name;
  Rates Limits::*member;
};
inline constexpr std::array<RateKey, 2> kRateKeys{
    {{"io_read", &Limits::io_read}, {"io_write", &Limits::io_write}}};

}  // namespace rayenv::cgroup
