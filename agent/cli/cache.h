// The `rayenv cache` commands. They are safe to use while nodes run.
#pragma once

#include "agent/check/checks.h"

namespace rayenv::agent {

Result<std::string> list_cache(bool json);
// `keep` is the size to shrink the store to, such as "2Gi".
Result<std::string> prune_cache(const std::string& keep, bool json);
Result<CheckReport> verify_cache(bool json);

}  // namespace rayenv::agent
