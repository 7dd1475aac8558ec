#include "kernel/group.h"

#include "kernel/device_filter.h"
#include "kernel/settings.h"

namespace rayenv::cgroup {
namespace {

Status lack_of(const Group& group, const std::string& controller, const std::string& what) {
  if (const auto known = group.lacks.find(controller); known != group.lacks.end()) {
    return known->second;
  }
  return error("the cgroup " + group.name.string() + " has no " + what)
      .hint("the " + controller +
            " controller must be in the kernel, and delegated to the node's user");
}

// Writes and verifies one setting. Fails with RAYENV_NOT_FOUND if the setting's file is missing.
Status put(const Group& group, const Setting& setting) {
  const auto folder = group.folder(setting.controller);
  const auto shown = folder / (setting.read_from.empty() ? setting.file : setting.read_from);
  auto text = read_file(shown);
  if (folder.empty() || !text.ok()) {
    return {RAYENV_NOT_FOUND, lack_of(group, setting.controller, setting.file).message()};
  }
  if (shows(*text, setting) && setting.read_from.empty()) return {};
  if (!shows(read_control(folder / setting.file), setting)) {
    RAYENV_TRY(write_control(folder / setting.file, setting.value));
  }
  const auto held = read_control(shown);
  if (shows(held, setting)) return {};
  return error(shown.string() + " holds '" + held + "' and not '" + setting.value + "'");
}

// Lowers `cpu` to the smallest quota of an ancestor, which applies anyway. v1 refuses a higher one.
uint64_t within_ancestors(uint64_t cpu, fs::path folder) {
  while (folder = folder.parent_path(), is_present(folder / "cpu.cfs_quota_us")) {
    const auto quota = to_number(read_control(folder / "cpu.cfs_quota_us"));
    const auto period = to_number(read_control(folder / "cpu.cfs_period_us"));
    if (quota && period) cpu = std::clamp<uint64_t>(*quota * 100 / *period, 1, cpu);
  }
  return cpu;
}

}  // namespace

Group Group::at(const Hierarchy& hierarchy, const fs::path& name) {
  Group group{hierarchy.unified(), name};
  for (const auto& controller : hierarchy.controllers()) {
    const auto folder = hierarchy.folder(name, controller);
    if (folder.ok()) group.folders[controller] = *folder;
  }
  return group;
}

fs::path Group::folder(const std::string& controller) const {
  const auto found = folders.find(controller);
  return found == folders.end() ? fs::path() : found->second;
}

std::string Group::read(const std::string& controller, const char* file) const {
  return folders.contains(controller) ? read_control(folder(controller) / file) : "";
}

Result<Strings> Group::enforce(Limits limits, const Limits& before) const {
  if (!unified && limits.cpu && folders.contains("cpu")) {
    limits.cpu = within_ancestors(*limits.cpu, folder("cpu"));
  }
  RAYENV_ASSIGN(settings, settings_of(limits, before, unified));
  std::erase_if(settings, [&](const auto& one) { return contains(untried, one.controller); });
  // On v1 the memory cap may never exceed the cap on memory plus swap, so a write can fail until
  // the other cap has been written. Settings that fail in this first pass are tried again below.
  Strings met;
  std::erase_if(settings, [&](const Setting& setting) {
    const bool done = put(*this, setting).ok();
    if (done) met.push_back(setting.key);
    return done;
  });
  Strings unmet;
  for (const auto& setting : settings) {
    const auto status = put(*this, setting);
    if (status.ok()) continue;
    if (setting.need == Setting::kPreferred) {
      if (!contains(met, setting.key)) {
        unmet.push_back(setting.key + " has no effect on this node: " + status.message());
      }
      met.push_back(setting.key);
    } else if (setting.need == Setting::kAlways || status.code() != RAYENV_NOT_FOUND) {
      return error("the " + setting.key + " limit would not be enforced: " + status.message());
    }
  }
  if (limits.devices &&
      !(folders.contains("devices") && filters_devices(folder("devices"), unified))) {
    const auto cause = lacks.contains("devices")
                           ? lacks.at("devices")
                           : error("the cgroup has no device filter").hint("filters need root");
    return cause.context("the devices limit would not be enforced");
  }
  return unmet;
}

}  // namespace rayenv::cgroup
