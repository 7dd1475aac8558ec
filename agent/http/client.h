// Sends one HTTP request to a node's agent.
#pragma once

#include "agent/http/server.h"

namespace rayenv::agent {

// Gives up after a few seconds. The request's host is an address or a name, with no port.
Result<HttpResponse> send_request(const HttpRequest& request, uint16_t port);

}  // namespace rayenv::agent
