// What decides whether two envs can share one install.
#pragma once

#include <map>
#include <rayenv/text.hpp>

namespace rayenv::shared {

// Text that covers the arguments and requirement lines, the variables that steer an installer or
// that a line refers to, the contents of the requirement files that they include, and the size and
// time of every other local file that they name.
std::string install_key(const Strings& lines, const std::map<std::string, std::string>& variables);

}  // namespace rayenv::shared
