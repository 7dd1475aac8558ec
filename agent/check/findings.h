// The findings that `rayenv doctor` reports.
#pragma once

#include <rayenv/value.hpp>

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

struct Finding {
  // The message's hints become the fix. A warning or error with no hint gets `usual_fix`.
  static Finding of(std::string check, Level level, std::string_view message,
                    const std::string& usual_fix = "");

  std::string check;
  std::string result;  // "ok", "warning" or "error".
  std::string text;
  std::string fix;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, check, result, text, fix)

// Returns a finding that lists the plugins, followed by the findings of their diagnose hooks.
std::vector<Finding> diagnose(const PluginSet& plugins);

}  // namespace rayenv::agent
