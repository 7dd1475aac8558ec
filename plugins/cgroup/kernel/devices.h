// Resolves the device and disk paths that users give to the numbers that the kernel takes.
#pragma once

#include <rayenv/result.hpp>
#include <vector>

namespace rayenv::cgroup {

struct DeviceNumber {
  auto operator<=>(const DeviceNumber&) const = default;
  // Returns MAJOR:MINOR, such as "8:0".
  std::string text() const { return std::to_string(major) + ":" + std::to_string(minor); }

  unsigned major = 0;
  unsigned minor = 0;
};

struct Device {
  bool operator==(const Device&) const = default;
  // Returns whether this entry allows all the access that `other` allows.
  bool covers(const Device& other) const;

  std::string path;
  bool is_block = false;
  DeviceNumber number;
  std::string access;  // Any of the letters r (read), w (write) and m (mknod).
};
using Devices = std::vector<Device>;

// Resolves an entry such as "/dev/sda:r", or "/dev/fuse", which allows reads and writes.
Result<Device> find_device(const std::string& entry);
// Returns the whole disk that a path names or lies on, since the kernel cannot limit a partition.
Result<DeviceNumber> find_disk(const std::string& path);
// Returns the kernel's name for the disk, such as "sda".
std::string disk_name(const DeviceNumber& disk);

}  // namespace rayenv::cgroup
