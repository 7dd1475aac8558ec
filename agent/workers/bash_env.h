// Ray's agent starts each worker of an env through bash, which first runs the file that BASH_ENV
// names. Lmod, CI images and NVIDIA's images set variables that way.
#pragma once

#include "agent/plugins/edits.h"

namespace rayenv::agent {

// Puts bash in front of a worker whose variables include BASH_ENV.
Status add_bash_if_needed(Edits& edits, const Environ& base, bool is_python);

}  // namespace rayenv::agent
