#include "agent/http/connection.h"

#include <sys/socket.h>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <rayenv/text.hpp>

#include "agent/ipc/socket.h"

namespace rayenv::agent {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Descriptor = asio::posix::stream_descriptor;

constexpr uint64_t kLargestBody = uint64_t{16} << 20;
constexpr uint64_t kTotalBodyLimit = uint64_t{256} << 20;
constexpr size_t kMostConnections = 512;
constexpr auto kClientTimeout = std::chrono::seconds(75);
constexpr size_t kHeaderRead = 1024;
constexpr size_t kBodyRead = 65536;

// Returns the request's authorization, from the headers or the cookie that Ray's own agent reads.
std::string authorization_of(const http::request<http::string_body>& message) {
  for (const char* name : {"Authorization", "X-Ray-Authorization"}) {
    if (!message[name].empty()) return std::string(message[name]);
  }
  constexpr std::string_view kCookie = "ray-authentication-token=";
  for (const auto& cookie : split(std::string(message[http::field::cookie]), ';')) {
    const auto text = trim(cookie);
    if (text.starts_with(kCookie)) return "Bearer " + std::string(text.substr(kCookie.size()));
  }
  return "";
}

std::string head_of(HttpResponse& response, bool keep_alive) {
  response.headers.try_emplace("Content-Type", response.status == 200
                                                   ? "application/octet-stream"
                                                   : "text/plain; charset=utf-8");
  auto head = "HTTP/1.1 " + std::to_string(response.status) + " " +
              std::string(http::obsolete_reason(http::int_to_status(response.status))) +
              "\r\nContent-Length: " + std::to_string(response.body.size()) + "\r\n";
  for (const auto& [name, value] : response.headers) {
    head.append(name).append(": ").append(value, 0, value.find_first_of("\r\n")).append("\r\n");
  }
  return head.append(keep_alive ? "\r\n" : "Connection: close\r\n\r\n");
}

// The raylet opens a connection for each request, and the request has usually arrived by the time
// the connection is accepted. So a socket is registered with Asio only when a call would block.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(asio::io_context& io, UniqueFd socket, HttpLoad& load,
             const HttpServer::Handler& handler)
      : io_(io), socket_(std::move(socket)), load_(load), handler_(handler) {
    ++load_.connections;
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    if (watched_) watched_->release();
    --load_.connections;
    reserve(0);
  }

  void start() {
    if (load_.connections <= kMostConnections) return read();
    write({503, "the agent has reached its limit of 512 open connections\n"}, false);
  }

 private:
  void reserve(uint64_t body_bytes) {
    load_.body_bytes += body_bytes - std::exchange(reserved_bytes_, body_bytes);
  }

  // Calls `step` when the socket may be ready, or when the client has timed out.
  void wait(Descriptor::wait_type type, void (Connection::*step)()) {
    if (!watched_) {
      ErrorCode problem;
      watched_.emplace(io_).assign(socket_.get(), problem);
    }
    if (!timer_) {
      timer_.emplace(io_, kClientTimeout)
          .async_wait([weak = weak_from_this()](ErrorCode cancelled) {
            const auto self = weak.lock();
            if (self && !cancelled) ::shutdown(self->socket_.get(), SHUT_RDWR);
          });
    }
    watched_->async_wait(type, [self = shared_from_this(), step](ErrorCode problem) {
      if (!problem) std::invoke(step, self);
    });
  }

  void read() {
    parser_.emplace().body_limit(kLargestBody);
    continue_reading();
  }

  void continue_reading() {
    if (!parser_) return;
    auto& parser = *parser_;
    while (!parser.is_done()) {
      // The parser is not eager: Boost 1.74 enforces the limit only on a header read on its own.
      const bool had_header = parser.is_header_done();
      ErrorCode problem = http::error::need_more;
      if (buffer_.size() > 0) buffer_.consume(parser.put(buffer_.data(), problem));
      if (problem == http::error::need_more) {
        const auto room = buffer_.prepare(had_header ? kBodyRead : kHeaderRead);
        const auto count = ::recv(socket_.get(), room.data(), room.size(), 0);
        if (count < 0 && errno == EAGAIN) {
          return wait(Descriptor::wait_read, &Connection::continue_reading);
        }
        if (count == 0 && parser.got_some()) return refuse(http::error::partial_message);
        if (count <= 0) return;
        buffer_.commit(static_cast<size_t>(count));
        if (buffer_.size() > kLargestBody) return refuse(http::error::body_limit);
      } else if (problem) {
        return refuse(problem);
      } else if (!had_header) {
        reserve(parser.content_length().value_or(parser.chunked() ? kLargestBody : 0));
        if (load_.body_bytes > kTotalBodyLimit) {
          return write({503, "the open requests exceed the limit of 256MiB in all\n"}, false);
        }
      }
    }
    dispatch(parser.release());
  }

  void refuse(const ErrorCode& problem) {
    write(problem == http::error::body_limit
              ? HttpResponse{413, "the request is larger than the limit of 16MiB\n"}
              : HttpResponse{400, "not an HTTP request: " + problem.message() + "\n"},
          false);
  }

  void dispatch(http::request<http::string_body> message) {
    timer_.reset();
    const std::string target(message.target());
    HttpRequest request{std::string(message.method_string()), target.substr(0, target.find('?')),
                        authorization_of(message), std::move(message.body()),
                        std::string(message[http::field::host])};
    handler_(std::move(request),
             [self = shared_from_this(), keep_alive = message.keep_alive()](HttpResponse response) {
               self->write(std::move(response), keep_alive);
             });
  }

  void write(HttpResponse response, bool keep_alive) {
    reserve(0);
    timer_.reset();
    // The first write to a closed connection succeeds, so check for a hang-up before writing.
    if (response.if_undelivered && has_hung_up(socket_)) return response.if_undelivered();
    reply_ = head_of(response, keep_alive) + response.body;
    unsent_ = reply_;
    keep_alive_ = keep_alive;
    if_undelivered_ = std::move(response.if_undelivered);
    continue_writing();
  }

  void continue_writing() {
    // With MSG_MORE, the last reply and the FIN go in one packet.
    const int flags = MSG_NOSIGNAL | (keep_alive_ ? 0 : MSG_MORE);
    while (!unsent_.empty()) {
      const auto count = ::send(socket_.get(), unsent_.data(), unsent_.size(), flags);
      if (count < 0 && errno == EAGAIN) {
        return wait(Descriptor::wait_write, &Connection::continue_writing);
      }
      if (count < 0) return if_undelivered_ ? if_undelivered_() : void();
      unsent_.remove_prefix(static_cast<size_t>(count));
    }
    timer_.reset();
    if (keep_alive_) {
      asio::post(io_, [self = shared_from_this()] { self->read(); });
    } else {
      ::shutdown(socket_.get(), SHUT_WR);  // Closing would drop the reply if input is unread.
    }
  }

  asio::io_context& io_;
  const UniqueFd socket_;
  std::optional<Descriptor> watched_;
  std::optional<asio::steady_timer> timer_;  // Limits the time for one whole request or response.
  HttpLoad& load_;
  uint64_t reserved_bytes_ = 0;
  const HttpServer::Handler& handler_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  std::string reply_;
  std::string_view unsent_;
  bool keep_alive_ = false;
  std::function<void()> if_undelivered_;
};

}  // namespace

void serve_connection(asio::io_context& io, UniqueFd socket, HttpLoad& load,
                      const HttpServer::Handler& handler) {
  std::make_shared<Connection>(io, std::move(socket), load, handler)->start();
}

}  // namespace rayenv::agent
