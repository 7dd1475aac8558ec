#include "agent/http/server.h"

#include <netinet/tcp.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "agent/base/process.h"
#include "agent/http/connection.h"

namespace rayenv::agent {

namespace asio = boost::asio;
using asio::ip::tcp;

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
    acceptor_.non_blocking(true);
    // The kernel reports a connection when its first bytes arrive, or else after this time.
    const int seconds = 1;
    ::setsockopt(copy, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof(seconds));
    accept();
    return {};
  }

  void while_readable(const UniqueFd& fd, std::function<bool()> task) {
    const int flags = ::fcntl(fd.get(), F_GETFL);
    watch(std::make_shared<Descriptor>(io_, ::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)),
          std::move(task));
    ::fcntl(fd.get(), F_SETFL, flags);  // Asio has made the descriptor non-blocking.
  }

  asio::io_context& io() { return io_; }

 private:
  using Descriptor = asio::posix::stream_descriptor;
  using ErrorCode = boost::system::error_code;

  static constexpr int kAcceptBatchSize = 64;

  // Asio may end a wait though nothing can be read, and a task's read would then block for ever.
  static void watch(const std::shared_ptr<Descriptor>& fd, std::function<bool()> task) {
    fd->async_wait(Descriptor::wait_read, [fd, task = std::move(task)](ErrorCode) mutable {
      while (readable_within(fd->native_handle(), {})) {
        if (!task()) return;
      }
      watch(fd, std::move(task));
    });
  }

  void accept() {
    acceptor_.async_wait(tcp::acceptor::wait_read, [this](ErrorCode) {
      for (int taken = 0; taken < kAcceptBatchSize; ++taken) {
        UniqueFd socket(
            ::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) break;
        if (!socket) {
          pause_.expires_after(std::chrono::milliseconds(50));  // Out of descriptors, most likely.
          return pause_.async_wait([this](ErrorCode) { accept(); });
        }
        serve_connection(io_, std::move(socket), load_, handler_);
        // Polling is cheaper than an accept that fails.
        if (!readable_within(acceptor_.native_handle(), {})) break;
      }
      accept();
    });
  }

  HttpLoad load_;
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

void HttpServer::post(std::function<void()> task) { asio::post(impl_->io(), std::move(task)); }

void HttpServer::run() { impl_->io().run(); }

void HttpServer::stop() { impl_->io().stop(); }

}  // namespace rayenv::agent
