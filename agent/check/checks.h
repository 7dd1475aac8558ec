// `rayenv plugin check`: the rules of plugin.h, tried on one plugin with no Ray.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

struct CheckRequest {
  std::string file;
  std::string runtime_env;  // JSON. Empty: from the examples in its schemas.
  std::string options = "{}";
  bool json = false;
};

struct CheckReport {
  std::string text;
  bool passed = false;
};

// It changes this process's TMPDIR, so call it before anything reads the variables.
Result<CheckReport> check_plugin(const CheckRequest& request);

}  // namespace rayenv::agent
