#include "kernel/devices.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "kernel/control.h"

namespace rayenv::cgroup {
namespace {

DeviceNumber number_of(dev_t device) { return {major(device), minor(device)}; }

fs::path in_sysfs(const DeviceNumber& disk) { return "/sys/dev/block/" + disk.text(); }

Result<struct stat> look_up(const std::string& path) {
  if (!path.starts_with('/') || path.find('\0') != std::string::npos) {
    return error("'" + path + "' is not an absolute path");
  }
  const auto action = "cannot find " + path + " on this node";
  struct stat info {};
  if (::stat(path.c_str(), &info) != 0) return system_error(action);
  return info;
}

}  // namespace

bool Device::covers(const Device& other) const {
  return is_block == other.is_block && number == other.number &&
         other.access.find_first_not_of(access) == std::string::npos;
}

Result<Device> find_device(const std::string& entry) {
  // A device's path may itself contain ':'.
  const auto colon = entry.rfind(':');
  const bool has_access = colon != std::string::npos && !is_present(entry);
  const auto path = has_access ? entry.substr(0, colon) : entry;
  const auto letters = has_access ? entry.substr(colon + 1) : "rw";
  constexpr const char* kHint = R"(write a device and its access: "/dev/fuse" or "/dev/sda:r")";
  if (letters.empty() || letters.find_first_not_of("rwm") != std::string::npos) {
    return error("the access '" + letters + "' is not made of r, w and m").hint(kHint);
  }
  RAYENV_ASSIGN(info, look_up(path));
  if (!S_ISCHR(info.st_mode) && !S_ISBLK(info.st_mode)) {
    return error(path + " is not a device").hint(kHint);
  }
  std::string access = "rwm";
  std::erase_if(access, [&](char letter) { return letters.find(letter) == std::string::npos; });
  return Device{path, S_ISBLK(info.st_mode), number_of(info.st_rdev), access};
}

Result<DeviceNumber> find_disk(const std::string& path) {
  RAYENV_ASSIGN(info, look_up(path));
  auto disk = number_of(S_ISBLK(info.st_mode) ? info.st_rdev : info.st_dev);
  if (!is_present(in_sysfs(disk))) {
    return error(path + " is not on a block device").hint("name the disk, as in /dev/nvme0n1");
  }
  if (!is_present(in_sysfs(disk) / "partition")) return disk;
  const auto whole = split(read_control(in_sysfs(disk) / "../dev"), ':');
  if (whole.size() != 2) return error("cannot find the disk that holds " + path);
  return DeviceNumber{static_cast<unsigned>(to_number(whole[0]).value_or(0)),
                      static_cast<unsigned>(to_number(whole[1]).value_or(0))};
}

std::string disk_name(const DeviceNumber& disk) {
  std::error_code problem;
  const auto target = fs::read_symlink(in_sysfs(disk), problem);
  return problem ? disk.text() : target.filename().string();
}

}  // namespace rayenv::cgroup
