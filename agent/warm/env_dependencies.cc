#include "agent/warm/env_dependencies.h"

namespace rayenv::agent {

EnvDependencies::EnvDependencies()
    : names_{"GCONV_PATH", "HOME",        "HOSTALIASES",        "LOCALDOMAIN", "LOCPATH",
             "NLSPATH",    "PATH",        "RES_OPTIONS",        "TMPDIR",      "TZ",
             "TZDIR",      "VIRTUAL_ENV", "__PYVENV_LAUNCHER__"},
      prefixes_{"GLIBC_",   "GRPC_",  "LANG", "LC_",    "LD_",  "MALLOC_",
                "OPENSSL_", "PYTHON", "RAY_", "RAYENV", "SPT_", "_PYTHON"} {}

void EnvDependencies::add(const std::string& pattern) {
  if (pattern.ends_with('*')) {
    prefixes_.insert(pattern.substr(0, pattern.size() - 1));
  } else {
    names_.insert(pattern);
  }
}

void EnvDependencies::add(const EnvDependencies& other) {
  names_.insert(other.names_.begin(), other.names_.end());
  prefixes_.insert(other.prefixes_.begin(), other.prefixes_.end());
}

bool EnvDependencies::has(std::string_view name) const {
  if (name == kJobVariable || name == kProjectsVariable) {
    return names_.contains(name) || prefixes_.contains("");
  }
  return names_.contains(name) ||
         std::ranges::any_of(prefixes_, [&](const auto& start) { return name.starts_with(start); });
}

Strings differences(const Environ& one, const Environ& other) {
  Strings names;
  for (const auto& [name, value] : one) {
    const auto match = other.find(name);
    if (match == other.end() || match->second != value) names.push_back(name);
  }
  for (const auto& [name, value] : other) {
    if (!one.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace rayenv::agent
