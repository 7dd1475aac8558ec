// Parses a runtime_env, and divides its fields among the plugins.
#pragma once

#include "agent/env/warm_start_spec.h"
#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

struct EnvSpec {
  // Equal envs get the same text and id, however their JSON was formatted.
  static Result<EnvSpec> parse(std::string_view serialized);
  // Returns the fields, without the internal fields that Ray adds.
  Strings own_fields() const;

  std::string id;
  std::string text;  // JSON.
  Strings fields;
};

struct FieldRules {
  Strings ray_fields;  // Every field that this version of Ray defines.
  bool unknown_fields_fail = false;
};

struct EnvPlan {
  std::vector<PluginSpec> steps;  // In running order.
  Strings notices;                // For the driver.
  WarmStartSpec warm;
};

// Fails if the env has a field that this node should serve but cannot.
Result<EnvPlan> plan_env(const EnvSpec& env, const PluginSet& plugins, const FieldRules& rules);

// Fails unless a worker's or a job's id is safe as part of a file or unit name.
Status check_id(const std::string& what, const std::string& id);

}  // namespace rayenv::agent
