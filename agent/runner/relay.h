// Relays the functions of rayenv_host over a call's socket. The runner's end and the agent's end
// are in one file, so that they stay in step.
#pragma once

#include "agent/runner/protocol.h"

namespace rayenv::agent {

// Called in the runner. Gives `call` a rayenv_host that forwards every function over the socket.
void relay_host(rayenv_call& call, UniqueFd& socket);

// Called in the agent. Runs one forwarded request on the real rayenv_host, and returns the reply.
Result<HostReply> serve_relayed(const HostRequest& request, const rayenv_call* call);

}  // namespace rayenv::agent
