#include "agent/env/spec.h"

#include <rayenv/value.hpp>

#include "agent/base/digest.h"

namespace rayenv::agent {
namespace {

constexpr int kDeepest = 100;
constexpr size_t kMostValues = 200'000;
constexpr size_t kMostFields = 256;

// Returns the fields that need no plugin.
const Strings& passive_fields() {
  static const Strings kFields{"config",          "excludes",     "worker_process_setup_hook",
                               "_ray_commit",     "_ray_release", "_inject_current_ray",
                               "preload_modules", kWarmField};
  return kFields;
}

// Limits the depth and the number of values before parsing, because copying and printing JSON
// recurse, and a parsed value takes far more memory than its text.
Status check_shape(std::string_view text) {
  int depth = 0;
  size_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kDeepest; ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') ++i;
    if (!quoted && (c == '[' || c == '{')) ++depth;
    if (!quoted && (c == ']' || c == '}')) --depth;
    if (!quoted && (c == ',' || c == '[' || c == '{')) ++values;
  }
  if (depth > kDeepest) return error("the runtime_env is nested more than 100 deep");
  if (values <= kMostValues) return {};
  return error("the runtime_env has more than the limit of 200000 values")
      .hint("put data in a file in the working_dir");
}

// Moves {"plugins": {NAME: ...}} to the top level. With any other value, "plugins" is a field of
// the user's own, as it is under Ray's agent.
Status lift_plugins(Json& env, const Strings& ray_fields) {
  const Json nested = env.value("plugins", Json());
  if (!nested.is_object()) return {};
  env.erase("plugins");
  RAYENV_ASSIGN(names, Value(nested, "plugins").keys());
  for (const auto& name : names) {
    if (contains(ray_fields, name)) {
      return error("plugins." + name + " is one of Ray's own fields")
          .hint("put '" + name + "' at the top level of the runtime_env");
    }
    if (nested[name].is_null()) continue;
    if (env.contains(name)) {
      return error("'" + name + "' is given both at the top level and under 'plugins'")
          .hint("keep the top-level field; a job's env and an actor's are merged, so check both");
    }
    env[name] = nested[name];
  }
  return {};
}

Status explain_unserved(const std::string& field, const PluginSet& plugins, const FieldRules& rules,
                        Strings& notices) {
  if (const auto plugin = plugins.switched_off(field); !plugin.empty()) {
    return error("the field '" + field + "' needs the plugin " + plugin +
                 ", which is switched off on this node")
        .hint("remove the field, or have the node started with that plugin on");
  }
  if (contains(rules.ray_fields, field)) {
    return error("no plugin on this node serves Ray's field '" + field + "'")
        .hint("remove the field, or run the job on a node started with RAYENV=0");
  }
  Strings known = rules.ray_fields;
  known.emplace_back(kWarmField);
  for (const auto& plugin : plugins.in_order()) {
    known.insert(known.end(), plugin->fields().begin(), plugin->fields().end());
  }
  const auto guess = nearest(field, known);
  const auto problem = "no plugin knows the runtime_env field '" + field + "'";
  const auto advice = guess.empty() ? "`rayenv plugins` lists the fields that this node serves"
                                    : "did you mean '" + guess + "'?";
  if (rules.unknown_fields_fail) return error(problem).hint(advice);
  notices.push_back(error(problem + ", so it is ignored").hint(advice).message());
  return {};
}

}  // namespace

Result<EnvSpec> EnvSpec::parse(std::string_view serialized) {
  RAYENV_TRY(check_shape(serialized));
  Json env;
  // The parser's own messages quote the text, which may hold a secret.
  try {
    env = Json::parse(serialized.empty() ? "{}" : serialized);
  } catch (const Json::parse_error& problem) {
    return error("the runtime_env is not valid JSON: the fault is at byte " +
                 std::to_string(problem.byte));
  } catch (const Json::exception&) {
    return error("the runtime_env is not valid JSON: a number is out of range");
  }
  RAYENV_ASSIGN(keys, Value(env, "the runtime_env").keys());
  EnvSpec spec;
  for (auto& key : keys) {
    if (env[key].is_null()) {
      env.erase(key);
    } else {
      spec.fields.push_back(std::move(key));
    }
  }
  spec.text = env.dump();
  spec.id = digest(spec.text);
  return spec;
}

Strings EnvSpec::own_fields() const {
  auto own = fields;
  std::erase_if(own, [](const auto& name) {
    return name.starts_with('_') && contains(passive_fields(), name);
  });
  return own;
}

Result<EnvPlan> plan_env(const EnvSpec& env, const PluginSet& plugins, const FieldRules& rules) {
  auto fields = Json::parse(env.text);
  RAYENV_TRY(lift_plugins(fields, rules.ray_fields));
  if (fields.size() > kMostFields) {
    return error("the runtime_env has more than the limit of 256 fields")
        .hint("put your own keys inside one field, or in env_vars");
  }
  EnvPlan plan;
  for (const auto& plugin : plugins.in_order()) {
    Json spec;
    for (const auto& field : plugin->fields()) {
      if (fields.contains(field)) spec[field] = std::move(fields[field]);
      fields.erase(field);
    }
    if (!spec.is_null()) plan.steps.push_back({plugin.get(), spec.dump()});
  }
  RAYENV_ASSIGN(warm, WarmStartSpec::read(Value(fields, "")));
  plan.warm = std::move(warm);
  for (auto field = fields.begin(); field != fields.end(); ++field) {
    // Ray treats an empty list or dict in one of its own fields as no request.
    const bool asks_nothing = contains(passive_fields(), field.key()) ||
                              (field->empty() && contains(rules.ray_fields, field.key()));
    if (!asks_nothing) RAYENV_TRY(explain_unserved(field.key(), plugins, rules, plan.notices));
  }
  return plan;
}

Status check_id(const std::string& what, const std::string& id) {
  const auto safe = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  if (id.size() <= 128 && std::ranges::all_of(id, safe)) return {};
  return error(what + " must be at most 128 letters, digits, '_' and '-'");
}

}  // namespace rayenv::agent
