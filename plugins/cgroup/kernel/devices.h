// Devices and disks, from the paths that users give to the numbers that the kernel takes.
#pragma once

#include <rayenv/result.hpp>
#include <vector>

namespace rayenv::cgroup {

struct DeviceNumber {
  auto operator<=>(const DeviceNumber&) const = default;
  // "8:0"
  std::string text() const { return std::to_string(major) + ":" + std::to_string(minor); }

  unsigned major = 0;
  unsigned minor = 0;
};

struct Device {
  bool operator==(const Device&) const = default;
  // Whether this allows all that the other does.
  bool covers(const Device& other) const;

  std::string path;
  bool is_block = false;
  DeviceNumber number;
  std::string access;  // Of the letters r, w and m.
};
using Devices = std::vector<Device>;

// "/dev/fuse", which allows reads and writes, or "/dev/sda:r".
Result<Device> find_device(const std::string& entry);
// The whole disk that a path names or lies on. The kernel limits no partition.
Result<DeviceNumber> find_disk(const std::string& path);
// "sda"
std::string disk_name(const DeviceNumber& disk);

}  // namespace rayenv::cgroup
