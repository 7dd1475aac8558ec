#include "kernel/hierarchy.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <charconv>

namespace rayenv::cgroup {
namespace {

// mountinfo writes a space as \040.
std::string unescape(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos && at + 3 < text.size();
       ++at) {
    int code = 0;
    std::from_chars(&text[at + 1], &text[at + 4], code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

// Returns false for a mount that a later mount hides.
bool is_visible(const fs::path& point, bool unified) {
  struct statfs info {};
  return ::statfs(point.c_str(), &info) == 0 &&
         info.f_type == (unified ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC);
}

}  // namespace

bool is_within(const fs::path& path, const fs::path& ancestor) {
  const auto below = path.lexically_relative(ancestor);
  return !below.empty() && *below.begin() != "..";
}

Result<Hierarchy> Hierarchy::detect(const fs::path& top, std::optional<bool> unified) {
  Hierarchy hierarchy;
  std::error_code problem;
  hierarchy.top_ = fs::canonical(top, problem);
  if (problem) return system_error("cannot use " + top.string(), problem.value());
  RAYENV_ASSIGN(table, read_file("/proc/self/mountinfo"));
  std::vector<Mount> v1;
  std::vector<Mount> v2;
  // ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS
  for (const auto& line : split(table, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() < 10 || !words[words.size() - 3].starts_with("cgroup")) continue;
    const bool is_v2 = words[words.size() - 3] == "cgroup2";
    const Mount mount{unescape(words[4]), unescape(words[3]), split(words.back(), ',')};
    if (!is_within(mount.point, hierarchy.top_) || !is_visible(mount.point, is_v2)) continue;
    auto& mounts = is_v2 ? v2 : v1;
    std::erase_if(mounts, [&](const Mount& older) { return older.point == mount.point; });
    mounts.push_back(mount);
  }
  const bool has_v1 = std::ranges::any_of(v1, [](const Mount& mount) {
    return contains(mount.controllers, "memory") || contains(mount.controllers, "cpu");
  });
  hierarchy.unified_ = unified.value_or(!has_v1);
  hierarchy.mounts_ = hierarchy.unified_ ? v2 : v1;
  if (!hierarchy.unified_) hierarchy.hybrid_mounts_ = v2;
  if (hierarchy.mounts_.empty()) {
    const std::string version = !unified ? "" : *unified ? " v2" : " v1";
    return error("no cgroup" + version + " hierarchy is mounted at or below " + top.string())
        .hint(
            "RAY_CGROUP_MOUNT_PATH or options.mount_path says where to look, and "
            "RAY_CGROUP_UNIFIED_HIERARCHY or options.unified_hierarchy says which version");
  }
  for (auto& mount : hierarchy.mounts_) hierarchy.find_namespace_root(mount);
  return hierarchy;
}

// A mount from outside the agent's cgroup namespace has a root such as "/../..", which gives only
// the depth at which the namespace begins. Searches that depth for the folder that holds the agent.
void Hierarchy::find_namespace_root(Mount& mount) const {
  if (mount.root.filename() != "..") return;
  const auto own = cgroup_of(::getpid(), mount.controllers.back());
  if (!own.ok()) return;
  std::vector<fs::path> level{mount.point};
  for (auto depth = std::ranges::count(mount.root, ".."); depth > 0; --depth) {
    for (const auto& folder : std::exchange(level, {})) {
      for (auto& child : subfolders(folder)) level.push_back(std::move(child));
    }
  }
  for (const auto& folder : level) {
    if (std::ranges::count(members(folder / own->relative_path()), ::getpid()) == 0) continue;
    mount.point = folder;
    mount.root = "/";
  }
}

Strings Hierarchy::controllers() const {
  if (unified_) return {"cpu", "cpuset", "memory", "pids", "io", "devices"};
  return {"cpu", "cpuacct", "cpuset", "memory", "pids", "blkio", "devices"};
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

Result<fs::path> Hierarchy::node_cgroup(const std::string& controller) const {
  RAYENV_ASSIGN(own, cgroup_of(::getpid(), controller));
  return own.filename() == kNodeLeaf ? own.parent_path() : own;
}

Result<fs::path> Hierarchy::folder(const fs::path& cgroup, const std::string& controller) const {
  for (const auto& mount : mounts_) {
    if (!unified_ && !contains(mount.controllers, controller)) continue;
    if (mount.root.native().starts_with("/..") || !is_within(cgroup, mount.root)) continue;
    const auto below = cgroup.lexically_relative(mount.root);
    return below == "." ? mount.point : mount.point / below;
  }
  return error("the " + controller + " controller's cgroup " + cgroup.string() +
               " is not mounted under " + top_.string());
}

Strings Hierarchy::v1_folders(const fs::path& cgroup) const {
  Strings folders;
  if (unified_ || !cgroup.has_filename()) return folders;
  for (const auto* mounts : {&mounts_, &hybrid_mounts_}) {
    for (const auto& mount : *mounts) {
      if (mount.root.native().starts_with("/..") || !is_within(cgroup, mount.root)) continue;
      folders.push_back(mount.point / cgroup.lexically_relative(mount.root));
    }
  }
  return folders;
}

}  // namespace rayenv::cgroup
