// The rayenv_host that every plugin gets. Each of its functions makes a HostRequest, so the same
// code serves a plugin in the agent and a plugin in a runner.
#pragma once

#include <functional>

#include "agent/runner/protocol.h"

namespace rayenv::agent {

// Answers a request of one call. An error means that the request could not be served at all.
using HostRequestHandler = std::function<Result<HostReply>(const HostRequest&)>;

// Gives `call` a rayenv_host that passes every request to `handler`, which must outlive the call.
void relay_host(rayenv_call& call, HostRequestHandler& handler);

}  // namespace rayenv::agent
