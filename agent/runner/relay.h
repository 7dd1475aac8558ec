// The host's functions, carried over a call's socket. Both ends are here, so that they stay alike.
#pragma once

#include "agent/runner/protocol.h"

namespace rayenv::agent {

// In the runner: makes the call's host forward every function over the socket.
void relay_host(rayenv_call& call, UniqueFd& socket);

// In the agent: does what one such request asks with the real host, and gives the reply.
Result<HostReply> serve_relayed(const HostRequest& request, const rayenv_call* call);

}  // namespace rayenv::agent
