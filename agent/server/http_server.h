// A small HTTP/1.1 server. Handlers run on tasks, so a slow one holds up nothing else.
#pragma once

#include <memory>
#include <rayenv/result.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

struct HttpRequest {
  std::string method;
  std::string path;
  std::string authorization;
  std::string body;
};

struct HttpResponse {
  unsigned status = 200;  // With 200 the body is binary, otherwise text.
  std::string body;
  std::function<void()> if_undelivered = {};  // Runs if the client had gone.
};

class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  HttpServer(Tasks& tasks, Handler handler);
  // No task that it posted may still run.
  ~HttpServer();

  // Listens on the host's first address, and returns the port. Port 0 picks a free one.
  Result<uint16_t> start(const std::string& host, uint16_t port);
  // Frees the port and takes no more requests. Open ones are still answered.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rayenv::agent
