#include "managers/unit_properties.h"

namespace rayenv::cgroup {
namespace {

constexpr uint64_t kUnset = UINT64_MAX;

// systemd parses the device numbers from such a path, so the unit needs no user-supplied text.
std::string path_of(const DeviceNumber& number, bool is_block) {
  return (is_block ? "/dev/block/" : "/dev/char/") + number.text();
}

Pairs<uint64_t> by_path(const Rates& rates) {
  Pairs<uint64_t> pairs;
  for (const auto& [disk, rate] : rates) pairs.emplace_back(path_of(disk, true), rate);
  return pairs;
}

Properties all_properties(const Limits& limits) {
  std::vector<uint8_t> mask;
  for (const unsigned cpu : limits.cpuset.value_or(CpuSet())) {
    mask.resize(cpu / 8 + 1);
    mask.back() |= static_cast<uint8_t>(1U << (cpu % 8));
  }
  Pairs<std::string> devices;
  for (const auto& device : limits.devices.value_or(Devices())) {
    devices.emplace_back(path_of(device.number, device.is_block), device.access);
  }
  return {{"CPUQuotaPerSecUSec", limits.cpu ? *limits.cpu * 10000 : kUnset},
          {"CPUWeight", limits.cpu_weight.value_or(kUnset)},
          {"AllowedCPUs", mask},
          {"MemoryMax", limits.memory.value_or(kUnset)},
          {"MemoryHigh", limits.memory_high.value_or(kUnset)},
          {"MemoryLow", limits.memory_low.value_or(0)},
          {"MemorySwapMax", limits.swap_cap().value_or(kUnset)},
          {"TasksMax", limits.pids.value_or(kUnset)},
          {"IOWeight", limits.io_weight.value_or(kUnset)},
          {"IOReadBandwidthMax", by_path(limits.io_read)},
          {"IOWriteBandwidthMax", by_path(limits.io_write)},
          {"DevicePolicy", std::string(limits.devices ? "closed" : "auto")},
          {"DeviceAllow", devices}};
}

}  // namespace

Properties properties_of(const Limits& limits, const Limits& before) {
  auto properties = all_properties(limits);
  const auto old = all_properties(before);
  std::erase_if(properties, [&](const auto& one) { return old.at(one.first) == one.second; });
  return properties;
}

}  // namespace rayenv::cgroup
