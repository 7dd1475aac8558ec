// Paths and sizes as operators write them, in the configuration file or in a variable.
#pragma once

#include <rayenv/files.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

// Stores the result's value in `setting`, converted to the setting's type, or returns the error.
template <class Setting, class T>
Status assign(Setting& setting, const Result<T>& result) {
  if (result.ok()) setting = static_cast<Setting>(*result);
  return result.status();
}

// Expands a leading ~ or ~USER, and $NAME and ${NAME}, since no shell does that for a file, a
// systemd unit or a pod's variables. $$ is one '$'. A variable that is unset or empty is an error.
Result<fs::path> expand_path(std::string_view written, const Environ& variables);

// Parses the size of a cache with parse_size. A number with no unit means bytes, and is refused if
// it is so small that MiB or GiB was probably meant.
Result<uint64_t> parse_cache_size(std::string_view text);

}  // namespace rayenv::agent
