// `rayenv plugin check` tests one plugin against the rules of plugin.h, without Ray.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

struct CheckRequest {
  std::string file;
  std::string runtime_env;  // JSON. If empty, an example from the plugin's schemas is used.
  std::string options = "{}";
};

struct CheckReport {
  std::string text;
  bool passed = false;
};

// Changes this process's TMPDIR, so call this function before anything reads the variables.
Result<CheckReport> check_plugin(const CheckRequest& request, bool json);

}  // namespace rayenv::agent
