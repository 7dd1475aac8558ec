// `rayenv cache`. It is safe beside running nodes.
#pragma once

#include "agent/check/checks.h"

namespace rayenv::agent {

Result<std::string> list_cache(bool json);
// `keep` is a size.
Result<std::string> prune_cache(const std::string& keep, bool json);
Result<CheckReport> verify_cache(bool json);

}  // namespace rayenv::agent
