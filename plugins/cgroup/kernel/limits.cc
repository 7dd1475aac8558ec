#include "kernel/limits.h"

#include <rayenv/quantity.hpp>

namespace rayenv::cgroup {

bool Limits::binds() const {
  auto rest = *this;
  for (const auto& key : kAmountKeys) {
    if (!key.binds) (rest.*key.member).reset();
  }
  return !rest.empty();
}

void Limits::overlay(const Limits& other) {
  for (const auto& key : kAmountKeys) {
    if (other.*key.member) this->*key.member = other.*key.member;
  }
  for (const auto& key : kRateKeys) {
    for (const auto& [disk, rate] : other.*key.member) (this->*key.member)[disk] = rate;
  }
  if (other.cpuset) cpuset = other.cpuset;
  if (other.devices) devices = other.devices;
}

std::string Limits::describe() const {
  Strings parts;
  for (const auto& key : kAmountKeys) {
    if (const auto& amount = this->*key.member) {
      parts.push_back(std::string(key.name) + " " + key.format(*amount));
    }
  }
  if (cpuset) parts.push_back("cpuset " + format_cpu_set(*cpuset));
  for (const auto& key : kRateKeys) {
    for (const auto& [disk, rate] : this->*key.member) {
      parts.push_back(std::string(key.name) + " " + format_size(rate) + "/s on " + disk_name(disk));
    }
  }
  if (devices) {
    Strings entries;
    for (const auto& device : *devices) entries.push_back(device.path + ":" + device.access);
    parts.push_back("devices [" + join(entries, " ") + "]");
  }
  return parts.empty() ? "none" : join(parts, ", ");
}

std::string AmountKey::format(uint64_t amount) const {
  if (unit == kCpus) return format_number(static_cast<double>(amount) / 100);
  return unit == kBytes ? format_size(amount) : std::to_string(amount);
}

}  // namespace rayenv::cgroup
