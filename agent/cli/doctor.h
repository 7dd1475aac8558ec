// `rayenv doctor` checks whether a node would work on this machine with the caller's variables.
#pragma once

#include "agent/check/checks.h"

namespace rayenv::agent {

// The report passes unless a finding is an error.
CheckReport examine(bool json);

}  // namespace rayenv::agent
