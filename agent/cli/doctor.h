// `rayenv doctor`: whether a node would work here, under the caller's variables.
#pragma once

#include "agent/check/checks.h"

namespace rayenv::agent {

// It passes unless a finding is an error.
CheckReport examine(bool json);

}  // namespace rayenv::agent
