// Values that only Python knows. The `rayenv` script that pip installs passes them in variables.
#pragma once

#include "agent/base/environ.h"

namespace rayenv::agent {

inline std::string own_python() {
  const auto python = lookup(node_environ(), "_RAYENV_PYTHON");
  return python.empty() ? "python3" : python;
}

// Returns the plugins that python/rayenv/_attach/installed_plugins.py found.
inline std::string installed_plugins() {
  return lookup(node_environ(), "_RAYENV_INSTALLED_PLUGINS");
}

}  // namespace rayenv::agent
