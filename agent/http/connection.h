// One client of an HttpServer: reads its requests, within limits, and writes the responses.
#pragma once

#include <boost/asio/io_context.hpp>

#include "agent/http/server.h"

namespace rayenv::agent {

// The resources that all of a server's connections use together.
struct HttpLoad {
  size_t connections = 0;
  uint64_t body_bytes = 0;
};

// `socket` is non-blocking. `load` and `handler` must outlive `io`.
void serve_connection(boost::asio::io_context& io, UniqueFd socket, HttpLoad& load,
                      const HttpServer::Handler& handler);

}  // namespace rayenv::agent
