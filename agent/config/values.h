// Paths and sizes as operators write them, in the configuration file or in a variable.
#pragma once

#include <rayenv/files.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

// Expands a leading ~ or ~USER, and $NAME and ${NAME}, since no shell does that for a file, a
// systemd unit or a pod's variables. $$ is one '$'. A variable that is unset or empty is an error.
Result<fs::path> expand_path(std::string_view written, const Environ& variables);

// As parse_size, for the size of a cache. A number with no unit is bytes, and is refused if it is
// so small that its writer probably meant MiB or GiB.
Result<uint64_t> parse_cache_size(std::string_view text);

}  // namespace rayenv::agent
