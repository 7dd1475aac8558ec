// A small HTTP/1.1 server. It starts no thread.
#pragma once

#include <functional>
#include <memory>
#include <rayenv/files.hpp>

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
  using Respond = std::function<void(HttpResponse)>;
  // It must not block. It calls `respond` once, then or later, on the server's thread.
  using Handler = std::function<void(HttpRequest, Respond)>;

  explicit HttpServer(Handler handler);
  ~HttpServer();

  // Listens on the host's first address, and returns the port. Port 0 picks a free one.
  Result<uint16_t> listen(const std::string& host, uint16_t port);
  // Has run() call `task` once, when `fd` is readable.
  void when_readable(const UniqueFd& fd, std::function<void()> task);
  // Serves on this thread until stop() is called.
  void run();
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rayenv::agent
