// Computes the key that decides whether two runtime envs can share one conda env.
#pragma once

#include "keys/install_key.h"
#include "tool.h"

namespace rayenv::conda {

struct Request {
  // Returns the specs of the conda packages.
  Strings packages() const { return Value(environment, "")["dependencies"].strings().value_or({}); }

  Json environment;  // The environment.yml, without its pip requirements.
  Strings pip_lines;
  bool links_ray;
  Strings python;  // See base_python.
};

Result<shared::InstallRequest> request_for(const Call& call, const Tool& tool,
                                           const Request& request, shared::KeyFormat format);

// Returns whether the request pins every conda package in `prefix`, apart from Python, pip and
// their dependencies.
bool pins_all_packages(const Request& request, const fs::path& prefix);

}  // namespace rayenv::conda
