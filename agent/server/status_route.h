// Both ends of the route on which an agent tells other machines its status.
//
// The route is on the raylet's HTTP port, which has no TLS even in a cluster that uses TLS. So a
// client never sends the token there. It signs a challenge with the token instead, and that
// signature is good only for reading one node's status, for one minute.
#pragma once

#include "agent/ray/gcs.h"

namespace rayenv::agent {

// It takes POST.
inline constexpr const char* kStatusRoute = "/rayenv_status";

// For the agent: nothing if the request has the token or a signature. A refusal has a challenge.
std::optional<Credentials::Refusal> check_status_request(const Credentials& credentials,
                                                         const std::string& node_id,
                                                         const std::string& authorization);

// Whether the node's agent is rayenv's, and not Ray's. It needs no credentials.
Result<bool> runs_rayenv(const NodeAddresses& node);

// The JSON that `rayenv status --json` prints on a node that runs rayenv.
Result<std::string> fetch_status(const NodeAddresses& node, const Credentials& credentials);

}  // namespace rayenv::agent
