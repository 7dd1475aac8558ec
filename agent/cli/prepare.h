// `rayenv prepare` sets up an env without a cluster, so that a node later finds the env in the
// store.
#pragma once

#include <rayenv/result.hpp>

namespace rayenv::agent {

struct PrepareRequest {
  std::string file;
  bool json = false;
};

Result<std::string> prepare_env(const PrepareRequest& request);

}  // namespace rayenv::agent
