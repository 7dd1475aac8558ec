#include "policy/options.h"

#include "policy/request.h"

namespace rayenv::cgroup {
namespace {

// Returns nullopt for "auto" or a missing value.
Result<std::optional<bool>> read_switch(const Value& value) {
  using Switch = std::optional<bool>;
  if (!value.present()) return Switch();
  const auto word = to_lower(value.string().value_or(value.json().dump()));
  if (contains({"true", "1", "yes", "on"}, word)) return Switch(true);
  if (contains({"false", "0", "no", "off"}, word)) return Switch(false);
  if (word == "auto") return Switch();
  return error(value.path() + " cannot be '" + word + "'").hint("write true or false");
}

Result<Policy> read_policy(const Value& options, const CpuSet& node_cpus) {
  const auto defaults = options["default"];
  if (defaults.present()) RAYENV_TRY(defaults.only_keys({"cgroup", "resource_control"}));
  RAYENV_ASSIGN(limits, read_limits(defaults["cgroup"], node_cpus));
  RAYENV_ASSIGN(control, read_resource_control(defaults["resource_control"], {}));
  RAYENV_ASSIGN(ceiling, read_limits(options["ceiling"], node_cpus));
  Policy policy{{limits, control}, ceiling};
  RAYENV_TRY(policy.check(limits, defaults["cgroup"].path()));
  return policy;
}

}  // namespace

Result<Options> Options::read(const Value& options, const CpuSet& node_cpus) {
  Options read;
  Json variables = Json::object();  // Owns the text that a returned Value refers to.
  // Returns the environment variable if it is set, and otherwise the option.
  const auto setting = [&](const char* option, const char* variable) -> Value {
    const char* text = std::getenv(variable);
    if (text == nullptr || trim(text).empty()) return options[option];
    return {variables[variable] = std::string(trim(text)), variable};
  };
  if (const auto value = setting("manager", "RAY_CGROUP_MANAGER"); value.present()) {
    const Strings names{"auto", "systemd", "cgroupfs"};
    RAYENV_ASSIGN(index, value.choice(names));
    read.manager = names[index];
  }
  if (const auto value = setting("mount_path", "RAY_CGROUP_MOUNT_PATH"); value.present()) {
    RAYENV_ASSIGN(path, value.string());
    if (!path.starts_with('/')) {
      return error(value.path() + " must be an absolute path, but is '" + path + "'");
    }
    read.mount_path = path;
  }
  RAYENV_ASSIGN(unified, read_switch(setting("unified_hierarchy", "RAY_CGROUP_UNIFIED_HIERARCHY")));
  RAYENV_ASSIGN(use_cpuset, read_switch(setting("use_cpuset", "RAY_CGROUP_USE_CPUSET")));
  RAYENV_ASSIGN(move_others, read_switch(options["move_other_processes"]));
  RAYENV_ASSIGN(policy, read_policy(options, node_cpus));
  read.unified_hierarchy = unified;
  read.use_cpuset = use_cpuset.value_or(false);
  read.move_other_processes = move_others.value_or(false);
  read.policy = policy;
  return read;
}

}  // namespace rayenv::cgroup
