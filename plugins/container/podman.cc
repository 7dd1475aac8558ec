#include "podman.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "leftovers.h"

namespace rayenv::container {
namespace {

constexpr int kRemoveTries = 3;
constexpr const char* kWorkerLabel = "rayenv.worker=";

Result<std::string> last_line(const Result<std::string>& output) {
  RAYENV_TRY(output.status());
  const auto lines = split(*output, '\n');
  if (lines.empty()) return error("podman gave no image id");
  return lines.back();
}

// By default podman moves a container out of its caller's cgroup, which escapes the limits.
Result<Strings> cgroup_flags(const Run& run) {
  Strings flags{"--cgroup-manager=cgroupfs"};
  if (run.cgroup.empty()) return flags;
  const auto own = run.options.first_of({"--cgroups", "--cgroup-parent", "--cgroup-manager"});
  if (!own.empty()) {
    return error("run_options cannot have " + own + " for a worker that has limits")
        .hint("the container must stay in the worker's cgroup");
  }
  struct statfs info {};
  if (::statfs("/sys/fs/cgroup", &info) == 0 && info.f_type == CGROUP2_SUPER_MAGIC) {
    flags.emplace_back("--cgroups=split");
  } else if (::geteuid() == 0) {  // Rootless podman does not change cgroups on v1.
    append(flags, {"--cgroups=no-conmon", "--cgroup-parent=" + run.cgroup});
  }
  return flags;
}

Result<Strings> mount_flags(const Run& run) {
  Strings targets;
  for (const auto& volume : run.options.values({"-v", "--volume"})) {
    const auto parts = split(volume, ':');
    if (parts.size() > 1) targets.push_back(fs::path(parts[1] + "/").lexically_normal());
  }
  Strings flags;
  for (const auto& [path, read_only] : run.mounts) {
    auto above = path.parent_path();
    while (above.has_filename() && !run.mounts.contains(above)) above = above.parent_path();
    const bool is_covered = run.mounts.contains(above) && run.mounts.at(above) == read_only;
    // podman refuses two mounts at one place.
    if (is_covered || contains(targets, path.string() + "/")) continue;
    if (path.native().find(':') != std::string::npos) {
      return error("cannot mount " + path.string() + ": podman refuses a path with ':'");
    }
    flags.push_back("--volume=" + path.string() + ":" + path.string() + (read_only ? ":ro" : ""));
  }
  return flags;
}

}  // namespace

Strings Podman::with(const Strings& args) const {
  auto command = command_;
  append(command, args);
  return command;
}

Status Podman::exists(const Call& call, const std::string& image) const {
  return call.run({with({"image", "exists", "--", image})});
}

Result<std::string> Podman::inspect(const Call& call, const std::string& image) const {
  // Unlike `image inspect`, `image exists` prints no error into the job's log before a pull.
  RAYENV_TRY(exists(call, image));
  return last_line(call.output({with({"image", "inspect", "--format={{.Id}}", "--", image})}));
}

Result<std::string> Podman::pull(const Call& call, const std::string& image,
                                 const Strings& flags) const {
  auto command = with({"pull"});
  append(command, flags);
  append(command, {"--", image});
  return last_line(call.output({command}));
}

Result<Strings> Podman::run_command(const Call& call, const Run& run) const {
  RAYENV_ASSIGN(cgroups, cgroup_flags(run));
  RAYENV_ASSIGN(mounts, mount_flags(run));
  auto command = with({"run", "--pull=never", "--network=host", "--pid=host", "--ipc=host"});
  append(command, run.name.empty()
                      ? Strings{"--rm", "--label=" + label(call)}
                      : Strings{"--name=" + run.name, "--label=" + (kWorkerLabel + run.name)});
  // The worker must be the node's user, who owns Ray's files. podman 4.3 has no keep-id for root.
  command.emplace_back(::geteuid() == 0 ? "--user=0:0" : "--userns=keep-id");
  append(command, cgroups);
  append(command, mounts);
  // These patterns copy the matching variables from podman's own environment.
  append(command, {"--env=RAY_*", "--env=RAYENV_E_*"});
  append(command, run.name.empty() ? run.options.for_setup() : run.options.for_run());
  // rayenv removes a worker's container itself, and needs its id to end what the worker started.
  if (!run.name.empty() && !run.options.first_of({"--rm"}).empty())
    command.emplace_back("--rm=false");
  append(command, {"--entrypoint=" + run.python, run.image_id});
  return command;
}

Result<Strings> Podman::find(const Call& call, const std::string& filter) const {
  RAYENV_ASSIGN(
      ids, call.output({with({"ps", "--all", "--quiet", "--no-trunc", "--filter=" + filter})}));
  return split(ids, '\n');
}

Status Podman::remove_matching(const Call& call, const std::string& filter) const {
  RAYENV_ASSIGN(ids, find(call, filter));
  for (const auto& id : ::geteuid() == 0 ? Strings() : ids) RAYENV_TRY(kill_processes_of(call, id));
  return ids.empty() ? Status() : remove(call, ids);
}

Status Podman::remove(const Call& call, const Strings& containers) const {
  auto command = with({"rm", "--force", "--ignore", "--time=0", "--volumes", "--"});
  append(command, containers);
  // If conmon was killed with the worker, the first try may only notice that conmon is gone.
  Status status;
  for (int i = 0; i < kRemoveTries; ++i) {
    status = call.output({command}).status();
    if (status.code() != RAYENV_FAILED) break;
  }
  return status;
}

Status Podman::remove_named(const Call& call, const std::string& name) const {
  if (::geteuid() != 0) {
    for (const auto& id : find(call, "name=^" + name + "$").value_or({})) {
      RAYENV_TRY(kill_processes_of(call, id));
    }
  }
  // Removing by name also finds a container that a killed `podman run` had only partly created.
  return remove(call, {name});
}

Status Podman::remove_renamed(const Call& call, const std::string& name) const {
  return remove_matching(call, "label=" + (kWorkerLabel + name));
}

Status Podman::remove_unnamed(const Call& call) const {
  return remove_matching(call, "label=" + label(call));
}

Result<std::string> Podman::examine(const Call& call) const {
  constexpr int kOldest = 4;
  const auto fails = [](const Status& cause) {
    return cause.context("envs with an image will fail");
  };
  const auto banner = call.output({with({"--version"})});
  if (!banner.ok()) return fails(banner.status()).hint("install podman 4 or later");
  const std::string version(trim(banner->substr(banner->rfind(' ') + 1)));
  if (std::strtol(version.c_str(), nullptr, 10) < kOldest) {
    return fails(error("podman " + version + " is too old")).hint("install podman 4 or later");
  }
  const auto info = call.output({with({"info", "--format={{.Host.OCIRuntime.Name}}"})});
  if (!info.ok()) {
    return fails(info.status())
        .hint("make `podman info` work as this user; a non-root user needs uidmap and /etc/subuid");
  }
  return "podman " + version + " works, with the runtime " + std::string(trim(*info));
}

}  // namespace rayenv::container
