#include "agent/server/http_server.h"

#include <poll.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Problem = boost::system::error_code;

constexpr uint64_t kLargestBody = uint64_t{16} << 20;
constexpr uint64_t kAllBodies = uint64_t{256} << 20;
constexpr size_t kMostConnections = 512;
constexpr auto kClientPatience = std::chrono::seconds(75);

// What all connections take together.
struct Load {
  size_t connections = 0;
  uint64_t body_bytes = 0;
};

// From the places where Ray's own agent looks.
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

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Load& load, const HttpServer::Handler& handler)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), load_(load), handler_(handler) {
    ++load_.connections;
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    --load_.connections;
    reserve(0);
  }

  void start() {
    if (load_.connections <= kMostConnections) return read();
    write({503, "the agent has its limit of 512 open connections\n"}, false);
  }

 private:
  void reserve(uint64_t body_bytes) {
    load_.body_bytes += body_bytes - std::exchange(reserved_bytes_, body_bytes);
  }

  void read() {
    auto& parser = parser_.emplace();
    parser.body_limit(kLargestBody);
    arm_timer();
    // Boost 1.74 enforces the limit only when the header is read on its own.
    http::async_read_header(
        socket_, buffer_, parser, [self = shared_from_this(), &parser](Problem problem, size_t) {
          if (problem) return self->refuse(problem);
          self->reserve(parser.content_length().value_or(parser.chunked() ? kLargestBody : 0));
          if (self->load_.body_bytes > kAllBodies) {
            return self->write({503, "open requests have their limit of 256MiB in all\n"}, false);
          }
          http::async_read(self->socket_, self->buffer_, parser,
                           [self, &parser](Problem problem, size_t) {
                             problem ? self->refuse(problem) : self->dispatch(parser.release());
                           });
        });
  }

  void arm_timer() {
    timer_.expires_after(kClientPatience);
    timer_.async_wait([weak = weak_from_this()](Problem cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->socket_.close(cancelled);
    });
  }

  void refuse(const Problem& problem) {
    if (problem == http::error::body_limit) {
      write({413, "the request is larger than the limit of 16MiB\n"}, false);
    } else if (problem != http::error::end_of_stream &&
               problem.category() == make_error_code(http::error::bad_method).category()) {
      write({400, "not an HTTP request: " + problem.message() + "\n"}, false);
    }
  }

  void dispatch(http::request<http::string_body> message) {
    timer_.cancel();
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
    // A write to a closed connection succeeds at first, so look before writing.
    pollfd event{socket_.native_handle(), POLLRDHUP, 0};
    if (response.if_undelivered && ::poll(&event, 1, 0) > 0) return response.if_undelivered();
    reply_ = {};
    reply_.result(response.status);
    reply_.set(http::field::content_type,
               response.status == 200 ? "application/octet-stream" : "text/plain; charset=utf-8");
    for (const auto& [name, value] : response.headers) reply_.set(name, value);
    reply_.keep_alive(keep_alive);
    reply_.body() = std::move(response.body);
    reply_.prepare_payload();
    arm_timer();
    http::async_write(socket_, reply_,
                      [self = shared_from_this(), undo = std::move(response.if_undelivered)](
                          Problem problem, size_t) {
                        if (problem && undo) undo();
                        if (!problem && self->reply_.keep_alive()) self->read();
                      });
  }

  tcp::socket socket_;
  asio::steady_timer timer_;
  Load& load_;
  uint64_t reserved_bytes_ = 0;
  const HttpServer::Handler& handler_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> reply_;
};

}  // namespace

Result<HttpPort> HttpPort::open(const std::string& host, uint16_t port) {
  try {
    asio::io_context io;
    const auto found =
        tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::numeric_service);
    tcp::acceptor acceptor(io, found.begin()->endpoint(), /*reuse_addr=*/true);
    const auto bound = acceptor.local_endpoint();
    return HttpPort{UniqueFd(::fcntl(acceptor.native_handle(), F_DUPFD_CLOEXEC, 3)),
                    bound.address().to_string(), bound.port()};
  } catch (const boost::system::system_error& problem) {
    return error("cannot listen on " + host + " port " + std::to_string(port) + ": " +
                 problem.code().message());
  }
}

class HttpServer::Impl {
 public:
  explicit Impl(Handler handler) : handler_(std::move(handler)) {}

  Status accept_from(const HttpPort& port) {
    const int copy = ::fcntl(port.listener.get(), F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return system_error("cannot copy a descriptor");
    acceptor_.assign(port.address.find(':') == std::string::npos ? tcp::v4() : tcp::v6(), copy);
    accept();
    return {};
  }

  void while_readable(const UniqueFd& fd, std::function<bool()> task) {
    const int flags = ::fcntl(fd.get(), F_GETFL);
    watch(std::make_shared<Descriptor>(io_, ::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)),
          std::move(task));
    ::fcntl(fd.get(), F_SETFL, flags);  // Asio has made it non-blocking.
  }

  asio::io_context& io() { return io_; }

 private:
  using Descriptor = asio::posix::stream_descriptor;

  // Asio may end a wait though nothing can be read, and a task's read would then block for ever.
  static void watch(const std::shared_ptr<Descriptor>& fd, std::function<bool()> task) {
    fd->async_wait(Descriptor::wait_read, [fd, task = std::move(task)](Problem) mutable {
      for (pollfd event{fd->native_handle(), POLLIN, 0}; ::poll(&event, 1, 0) > 0;) {
        if (!task()) return;
      }
      watch(fd, std::move(task));
    });
  }

  void accept() {
    acceptor_.async_accept([this](Problem problem, tcp::socket socket) {
      if (!problem) {
        std::make_shared<Connection>(std::move(socket), load_, handler_)->start();
        return accept();
      }
      pause_.expires_after(std::chrono::milliseconds(50));  // Out of descriptors, most likely.
      pause_.async_wait([this](Problem) { accept(); });
    });
  }

  Load load_;
  const Handler handler_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
};

HttpServer::HttpServer(Handler handler) : impl_(std::make_unique<Impl>(std::move(handler))) {}

HttpServer::~HttpServer() = default;

Status HttpServer::accept_from(const HttpPort& port) { return impl_->accept_from(port); }

void HttpServer::while_readable(const UniqueFd& fd, std::function<bool()> task) {
  impl_->while_readable(fd, std::move(task));
}

void HttpServer::run() { impl_->io().run(); }

void HttpServer::stop() { impl_->io().stop(); }

}  // namespace rayenv::agent
