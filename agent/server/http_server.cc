#include "agent/server/http_server.h"

#include <poll.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <future>
#include <rayenv/text.hpp>

namespace rayenv::agent {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Problem = boost::system::error_code;

constexpr uint64_t kLargestBody = uint64_t{16} << 20;
constexpr auto kClientPatience = std::chrono::seconds(75);

// Null once the server has stopped. Only its thread reads or clears it.
using Dispatcher = std::function<void(std::function<void()>)>;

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
  Connection(tcp::socket socket, const Dispatcher& post, const HttpServer::Handler& handler)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        post_(post),
        handler_(handler) {}

  void read() {
    auto& parser = parser_.emplace();
    parser.body_limit(kLargestBody);
    arm_timer();
    // Boost 1.74 enforces the limit only when the header is read on its own.
    http::async_read_header(
        socket_, buffer_, parser, [self = shared_from_this(), &parser](Problem problem, size_t) {
          if (problem) return self->refuse(problem);
          http::async_read(self->socket_, self->buffer_, parser,
                           [self, &parser](Problem problem, size_t) {
                             problem ? self->refuse(problem) : self->dispatch(parser.release());
                           });
        });
  }

 private:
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
    if (!post_) return;
    const std::string target(message.target());
    HttpRequest request{std::string(message.method_string()), target.substr(0, target.find('?')),
                        authorization_of(message), std::move(message.body())};
    post_([self = shared_from_this(), request = std::move(request),
           keep_alive = message.keep_alive()]() mutable {
      HttpResponse response;
      try {
        response = self->handler_(request);
      } catch (const std::exception& problem) {
        response = {500, problem.what()};
      }
      const auto executor = self->socket_.get_executor();
      asio::post(executor,
                 [self = std::move(self), response = std::move(response), keep_alive]() mutable {
                   self->write(std::move(response), keep_alive);
                 });
    });
  }

  void write(HttpResponse response, bool keep_alive) {
    // A write to a closed connection succeeds at first, so look before writing.
    pollfd event{socket_.native_handle(), POLLRDHUP, 0};
    if (response.if_undelivered && ::poll(&event, 1, 0) > 0) return response.if_undelivered();
    reply_ = {};
    reply_.result(response.status);
    reply_.set(http::field::content_type,
               response.status == 200 ? "application/octet-stream" : "text/plain; charset=utf-8");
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
  const Dispatcher& post_;
  const HttpServer::Handler& handler_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> reply_;
};

}  // namespace

class HttpServer::Impl {
 public:
  Impl(Tasks& tasks, Handler handler)
      : post_([&tasks](auto task) { tasks.post(std::move(task)); }), handler_(std::move(handler)) {}
  ~Impl() { io_.stop(); }

  uint16_t start(const std::string& host, uint16_t port) {
    const tcp::endpoint endpoint =
        *tcp::resolver(io_)
             .resolve(host, std::to_string(port), tcp::resolver::numeric_service)
             .begin();
    acceptor_ = tcp::acceptor(io_, endpoint, /*reuse_addr=*/true);
    const auto bound = acceptor_.local_endpoint().port();
    accept();
    thread_ = std::jthread([this] {
      const auto work = asio::make_work_guard(io_);
      io_.run();
    });
    return bound;
  }

  void stop() {
    if (!thread_.joinable()) return;
    const auto stopped = std::make_shared<std::promise<void>>();
    asio::post(io_, [this, stopped] {
      Problem ignored;
      acceptor_.close(ignored);
      post_ = nullptr;
      stopped->set_value();
    });
    stopped->get_future().wait();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](Problem problem, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (!problem) {
        std::make_shared<Connection>(std::move(socket), post_, handler_)->read();
        return accept();
      }
      pause_.expires_after(std::chrono::milliseconds(50));  // Out of descriptors, most likely.
      pause_.async_wait([this](Problem) { accept(); });
    });
  }

  Dispatcher post_;
  const Handler handler_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  std::jthread thread_;
};

HttpServer::HttpServer(Tasks& tasks, Handler handler)
    : impl_(std::make_unique<Impl>(tasks, std::move(handler))) {}

HttpServer::~HttpServer() = default;

Result<uint16_t> HttpServer::start(const std::string& host, uint16_t port) {
  try {
    return impl_->start(host, port);
  } catch (const boost::system::system_error& problem) {
    return error("cannot listen on " + host + " port " + std::to_string(port) + ": " +
                 problem.code().message());
  }
}

void HttpServer::stop() { impl_->stop(); }

}  // namespace rayenv::agent
