// Finds the commands, such as installers, that an agent was running when it was killed.
#pragma once

#include <string>

namespace rayenv::agent {

// Each command has this variable, which its children inherit.
inline constexpr const char* kOwnerVariable = "RAYENV_OWNER";
const std::string& owner_mark();

// Kills this user's processes whose owner is dead, and gives their number. It spares Ray's workers,
// and daemons that have left the owner's session.
size_t kill_orphans();

}  // namespace rayenv::agent
