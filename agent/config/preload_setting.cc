#include "agent/config/preload_setting.h"

#include <rayenv/value.hpp>

namespace rayenv::agent {

bool is_module_name(const std::string& name) {
  const auto parts = split(name, '.');
  const auto in_identifier = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c >= 0x80;
  };
  return !parts.empty() && join(parts, ".") == name &&
         std::ranges::all_of(
             parts, [&](const auto& part) { return std::ranges::all_of(part, in_identifier); });
}

Result<Strings> read_module_names(const Value& list) {
  if (!list.present()) return Strings();
  RAYENV_ASSIGN(names, list.strings());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!is_module_name(names[i])) {
      return error(list.path() + "[" + std::to_string(i) + "] is not the name of a module")
          .hint(R"(write it as for `import`: "sklearn.svm", not "scikit-learn")");
    }
  }
  return names;
}

Result<PreloadSetting> PreloadSetting::read(const Value& value) {
  if (value.choice({"auto"}).ok()) return PreloadSetting{{}, true};
  if (!value.json().is_array()) return value.expected(R"(a list of strings or "auto")");
  RAYENV_ASSIGN(modules, read_module_names(value));
  return PreloadSetting{modules};
}

}  // namespace rayenv::agent
