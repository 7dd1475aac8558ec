// A small HTTP/1.1 server. It starts no thread.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <rayenv/files.hpp>

namespace rayenv::agent {

struct HttpRequest {
  std::string method;
  std::string path;
  std::string authorization;
  std::string body;
  std::string host = {};
};

struct HttpResponse {
  // Unless `headers` has a Content-Type, the body is sent as binary with status 200, else as text.
  unsigned status = 200;
  std::string body;
  std::function<void()> if_undelivered = {};  // Runs if the client has disconnected.
  std::map<std::string, std::string> headers = {};
};

struct HttpPort {
  // Listens on the first address that `host` resolves to. Port 0 picks a free port.
  static Result<HttpPort> open(const std::string& host, uint16_t port);

  UniqueFd listener = UniqueFd();
  std::string address = {};  // Numeric.
  uint16_t number = 0;
};

class HttpServer {
 public:
  using Respond = std::function<void(HttpResponse)>;
  // A handler must not block. It calls `respond` once, at once or later, on the server's thread.
  using Handler = std::function<void(HttpRequest, Respond)>;

  explicit HttpServer(Handler handler);
  ~HttpServer();

  Status accept_from(const HttpPort& port);
  // Makes run() call `task` whenever `fd` is readable, until `task` returns false.
  void while_readable(const UniqueFd& fd, std::function<bool()> task);
  // Makes run() call `task` once, after the work that is already queued.
  void post(std::function<void()> task);
  // Serves on this thread until stop() is called.
  void run();
  void stop();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rayenv::agent
