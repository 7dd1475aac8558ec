// The process that hosts the plugins: all of the agent's parts, put together.
#pragma once

#include <functional>

#include "agent/base/process.h"
#include "agent/host/flags.h"

namespace rayenv::agent {

// Loads the configuration and the plugins as a start would, and serves nothing.
Status check_host(const Flags& flags);

// Serves until `wait_for_stop` returns, and then runs the deletes.
Status run_host(const Flags& flags, const Streams& worker_streams,
                const std::function<void()>& wait_for_stop);

}  // namespace rayenv::agent
