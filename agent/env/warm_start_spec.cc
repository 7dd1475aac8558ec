#include "agent/env/warm_start_spec.h"

#include <rayenv/value.hpp>

namespace rayenv::agent {
namespace {

bool is_module_name(const std::string& name) {
  const auto parts = split(name, '.');
  const auto in_identifier = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c >= 0x80;
  };
  return !parts.empty() && join(parts, ".") == name &&
         std::ranges::all_of(
             parts, [&](const auto& part) { return std::ranges::all_of(part, in_identifier); });
}

Status add_modules(const Value& list, Strings& modules) {
  if (!list.present()) return {};
  RAYENV_ASSIGN(names, list.strings());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!is_module_name(names[i])) {
      return error(list.path() + "[" + std::to_string(i) + "] is not the name of a module")
          .hint(R"(write it as for `import`: "sklearn.svm", not "scikit-learn")");
    }
  }
  append(modules, names);
  return {};
}

}  // namespace

Result<WarmStartSpec> WarmStartSpec::read(const Value& env) {
  WarmStartSpec warm_spec;
  const auto field = env[kWarmField];
  if (field.json().is_object()) {
    RAYENV_TRY(field.only_keys({"preload"}));
    RAYENV_TRY(add_modules(field["preload"], warm_spec.preload));
  } else if (field.json().is_boolean()) {
    warm_spec.enabled = field.json().get<bool>();
  } else if (field.present()) {
    return field.expected(R"(true, false or a dict like {"preload": ["pandas"]})");
  }
  RAYENV_TRY(add_modules(env["preload_modules"], warm_spec.preload));
  return warm_spec;
}

}  // namespace rayenv::agent
