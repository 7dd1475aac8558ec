#include "hierarchy.h"

#include <linux/magic.h>
#include <sys/vfs.h>

namespace rayenv::cgroup {

constexpr const char* kMountPoint = "/sys/fs/cgroup";

Result<Hierarchy> Hierarchy::detect() {
  struct statfs info {};
  if (::statfs(kMountPoint, &info) != 0)
    return system_error(std::string("cannot use ") + kMountPoint);
  Hierarchy hierarchy;
  hierarchy.unified_ = info.f_type == CGROUP2_SUPER_MAGIC;
  RAYENV_ASSIGN(table, read_file("/proc/self/mountinfo"));
  // ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS
  for (const auto& line : split(table, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() < 10 || !words[4].starts_with(kMountPoint)) continue;
    if (words[words.size() - 3] != (hierarchy.unified_ ? "cgroup2" : "cgroup")) continue;
    // A later mount hides an earlier one.
    hierarchy.mounts_.insert(hierarchy.mounts_.begin(),
                             {words[4], words[3], split(words.back(), ',')});
  }
  return hierarchy;
}

Result<fs::path> Hierarchy::cgroup_of(pid_t pid, const std::string& controller) const {
  RAYENV_ASSIGN(table, read_file("/proc/" + std::to_string(pid) + "/cgroup"));
  // ID:CONTROLLERS:PATH
  for (const auto& line : split(table, '\n')) {
    const auto first = line.find(':') + 1;
    const auto second = line.find(':', first);
    const auto controllers = split(line.substr(first, second - first), ',');
    if (unified_ ? controllers.empty() : contains(controllers, controller)) {
      return fs::path(line.substr(second + 1));
    }
  }
  return error("this kernel has no " + controller + " controller");
}

Result<fs::path> Hierarchy::folder(const fs::path& cgroup, const std::string& controller) const {
  for (const auto& mount : mounts_) {
    if (!unified_ && !contains(mount.controllers, controller)) continue;
    const auto below = cgroup.lexically_relative(mount.root);
    if (below.empty() || *below.begin() == "..") continue;
    return below == "." ? mount.point : mount.point / below;
  }
  return error("the " + controller + " controller's cgroup " + cgroup.string() +
               " is not mounted under " + kMountPoint);
}

Status write_control(const fs::path& file, const std::string& value) {
  const auto action = "cannot write '" + value + "' to " + file.string();
  const UniqueFd control(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  return control && write_all(control.get(), value) ? Status() : system_error(action);
}

}  // namespace rayenv::cgroup
