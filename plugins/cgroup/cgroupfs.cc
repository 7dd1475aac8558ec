#include <sys/stat.h>

#include <csignal>
#include <map>
#include <mutex>

#include "manager.h"

namespace rayenv::cgroup {
namespace {

// Where the node's own processes go on v2, which lets only a cgroup with none hand out controllers.
constexpr const char* kNodeLeaf = "rayenv-node";
constexpr const char* kAccessHint =
    "run the node as root with a writable /sys/fs/cgroup, or in a systemd unit with Delegate=yes";

// A process outside this pid namespace is listed as 0.
std::vector<pid_t> members(const fs::path& folder) {
  std::vector<pid_t> pids;
  for (const auto& line : split(read_file(folder / "cgroup.procs").value_or(""), '\n')) {
    pids.push_back(std::stoi(line));
  }
  return pids;
}

Strings words_in(const fs::path& file) { return split(trim(read_file(file).value_or("")), ' '); }

Status make_folder(const fs::path& folder) {
  if (::mkdir(folder.c_str(), 0755) == 0 || errno == EEXIST) return {};
  return system_error("cannot make the cgroup " + folder.string()).hint(kAccessHint);
}

// One pass over a cgroup and those below it. True if they are gone.
Result<bool> kill_and_remove(const fs::path& root) {
  (void)write_control(root / "cgroup.kill", "1");  // Only v2 has it, from Linux 5.14.
  std::vector<fs::path> folders{root};
  std::error_code problem;
  for (fs::recursive_directory_iterator entry(root, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    if (entry->is_directory(problem)) folders.push_back(entry->path());
  }
  bool gone = true;
  for (auto folder = folders.rbegin(); folder != folders.rend(); ++folder) {
    for (const pid_t pid : members(*folder)) {
      if (pid > 0) ::kill(pid, SIGKILL);
    }
    if (::rmdir(folder->c_str()) == 0) continue;
    const int number = errno;
    if (!fs::exists(*folder, problem)) continue;
    if (number != EBUSY)
      return system_error("cannot remove the cgroup " + folder->string(), number);
    gone = false;
  }
  return gone;
}

class Cgroupfs final : public Manager {
 public:
  Cgroupfs(NodeProcesses node, bool move_others)
      : node_(std::move(node)), move_others_(move_others) {}

  Status trial(const std::string& name, const Limits& limits, const Pause& pause) override {
    RAYENV_ASSIGN(where, place(name, limits));
    const auto made = make(name, limits).status();
    const auto removed = remove(where, pause);
    return made.ok() ? removed : made;
  }

  Result<std::string> place(const std::string& name, const Limits& limits) override {
    RAYENV_ASSIGN(plan, layout(name, limits));
    Strings folders;
    for (const auto& [folder, settings] : plan.folders) folders.push_back(folder);
    return join(folders, ":");
  }

  Status attach(const std::string& name, const Limits& limits, pid_t pid,
                const Pause& /*pause*/) override {
    RAYENV_ASSIGN(plan, make(name, limits));
    for (const auto& [folder, settings] : plan.folders) {
      RAYENV_TRY(write_control(folder / "cgroup.procs", std::to_string(pid)));
    }
    return {};
  }

  Status remove(const std::string& place, const Pause& pause) override {
    // A cgroup's own name may hold ':', but a folder here always starts the same way.
    for (size_t start = 0; start < place.size();) {
      const auto end = std::min(place.find(":/sys/", start), place.size());
      const fs::path folder = place.substr(start, end - start);
      while (true) {
        RAYENV_ASSIGN(gone, kill_and_remove(folder));
        if (gone) break;
        RAYENV_TRY(pause().context("processes remain in " + folder.string()));
      }
      start = end + 1;
    }
    return {};
  }

 private:
  // One folder on v2, and one for each controller on v1.
  struct Layout {
    bool unified;
    std::map<fs::path, std::vector<Setting>> folders;
  };

  static Result<Layout> layout(const std::string& name, const Limits& limits) {
    RAYENV_ASSIGN(hierarchy, Hierarchy::detect());
    Layout plan{hierarchy.unified(), {}};
    for (const auto& setting : limits.settings(plan.unified)) {
      RAYENV_ASSIGN(own, hierarchy.cgroup_of(::getpid(), setting.controller));
      if (own.filename() == kNodeLeaf) own = own.parent_path();
      RAYENV_ASSIGN(parent, hierarchy.folder(own, setting.controller));
      plan.folders[parent / name].push_back(setting);
    }
    return plan;
  }

  Result<Layout> make(const std::string& name, const Limits& limits) {
    RAYENV_ASSIGN(plan, layout(name, limits));
    for (const auto& [folder, settings] : plan.folders) {
      RAYENV_TRY(make_folder(folder));
      for (const auto& setting : settings) {
        if (plan.unified) RAYENV_TRY(enable(folder.parent_path(), setting.controller));
        const auto written = write_control(folder / setting.file, setting.value);
        if (setting.required) RAYENV_TRY(written);
        RAYENV_TRY(verify(setting, folder));
      }
    }
    return plan;
  }

  Status enable(const fs::path& parent, const std::string& controller) {
    const std::lock_guard lock(enabling_);
    if (contains(words_in(parent / "cgroup.subtree_control"), controller)) return {};
    if (!contains(words_in(parent / "cgroup.controllers"), controller)) {
      return error("the " + controller + " controller is not available in " + parent.string())
          .hint(kAccessHint);
    }
    // Only the true root, which has no cgroup.type, may keep its processes. Elsewhere "+cpu" would
    // succeed with them in place, and leave a cgroup whose children refuse all processes.
    if (fs::exists(parent / "cgroup.type")) RAYENV_TRY(vacate(parent));
    return write_control(parent / "cgroup.subtree_control", "+" + controller);
  }

  Status vacate(const fs::path& parent) const {
    // A process may fork while the others move, and a short-lived stranger may come and go.
    for (int round = 0; round < 20; ++round) {
      const auto pids = members(parent);
      if (pids.empty()) return {};
      for (const pid_t pid : pids) {
        if (pid > 0 && (move_others_ || node_.includes(pid) || ::kill(pid, 0) != 0)) continue;
        return error("cannot limit workers below " + parent.string() + ": it holds the process " +
                     describe_process(pid) + ", which is not this node's")
            .hint(
                "start the node in a cgroup of its own, or set "
                "plugins.cgroup.options.move_other_processes to true in RAYENV_CONFIG");
      }
      RAYENV_TRY(make_folder(parent / kNodeLeaf));
      for (const pid_t pid : pids) {
        const auto moved = write_control(parent / kNodeLeaf / "cgroup.procs", std::to_string(pid));
        if (!moved.ok() && ::kill(pid, 0) == 0) return moved.hint(kAccessHint);
      }
    }
    return error("cannot move all processes out of " + parent.string());
  }

  const NodeProcesses node_;
  const bool move_others_;
  std::mutex enabling_;  // One change to the parent cgroup at a time.
};

}  // namespace

std::unique_ptr<Manager> make_cgroupfs_manager(NodeProcesses node, bool move_other_processes) {
  return std::make_unique<Cgroupfs>(std::move(node), move_other_processes);
}

}  // namespace rayenv::cgroup
