// What decides whether two envs can share one conda env.
#pragma once

#include "tool.h"

namespace rayenv::conda {

struct Request {
  Json environment;  // Without pip's lines.
  Strings pip_lines;
  bool links_ray;
};

Result<Entry> entry_for(const Call& call, const Tool& tool, const Request& request);

}  // namespace rayenv::conda
