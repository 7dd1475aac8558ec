// Both ends of the route on which an agent tells other machines its status.
//
// The route is on the raylet's HTTP port, which has no TLS even in a cluster that uses TLS. So a
// client never sends the token there. It signs a challenge with the token instead, and that
// signature is good only for reading one node's status, for one minute.
#pragma once

#include "agent/ray/gcs.h"

namespace rayenv::agent {

// The route takes POST.
inline constexpr const char* kStatusRoute = "/rayenv_status";

// Returns nullopt if the request has the token or a valid signature, or else a refusal that
// contains a challenge.
std::optional<Credentials::Refusal> check_status_request(const Credentials& credentials,
                                                         const std::string& node_id,
                                                         const std::string& authorization);

// Returns true if the node runs rayenv's agent and not Ray's. Needs no credentials.
Result<bool> runs_rayenv(const NodeAddresses& node);

// Returns the JSON that `rayenv status --json` prints on `node`, which must run rayenv.
Result<std::string> fetch_status(const NodeAddresses& node, const Credentials& credentials);

}  // namespace rayenv::agent
