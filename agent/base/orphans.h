// Finds the commands, such as installers and runners, that an agent was running when it was killed.
#pragma once

#include "agent/base/environ.h"

namespace rayenv::agent {

// Adds the variable that names this process as the owner of a command, and of its children.
Environ with_owner(Environ variables);

// Kills this user's processes whose owner is dead, and returns how many were killed. Spares Ray's
// workers, and daemons that have left the owner's session.
size_t kill_orphans();

}  // namespace rayenv::agent
