// What decides whether two envs can share one conda env.
#pragma once

#include "keys/install_key.h"
#include "tool.h"

namespace rayenv::conda {

struct Request {
  Json environment;  // Without pip's lines.
  Strings pip_lines;
  bool links_ray;
};

Result<shared::InstallRequest> request_for(const Call& call, const Tool& tool,
                                           const Request& request, shared::KeyFormat format);

// Whether the env's specs pin each conda package in `prefix`, other than Python, pip and what those
// two need.
bool pins_all_packages(const Request& request, const fs::path& prefix);

}  // namespace rayenv::conda
