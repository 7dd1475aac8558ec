// `rayenv prepare` sets up an env without a cluster, so that a node later finds the env in the
// store.
#pragma once

#include <rayenv/result.hpp>

namespace rayenv::agent {

Result<std::string> prepare_env(const std::string& file, bool json);

}  // namespace rayenv::agent
