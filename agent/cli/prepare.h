// `rayenv prepare`: an env's setup, with no cluster, so that a node finds it in the store.
#pragma once

#include <rayenv/result.hpp>

namespace rayenv::agent {

struct PrepareRequest {
  std::string file;
  bool json = false;
};

Result<std::string> prepare_env(const PrepareRequest& request);

}  // namespace rayenv::agent
