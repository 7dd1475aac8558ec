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

struct HttpServer::Impl {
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
    acceptor.async_wait(tcp::acceptor::wait_read, [this](ErrorCode) {
      for (int taken = 0; taken < kAcceptBatchSize; ++taken) {
        UniqueFd socket(
            ::accept4(acceptor.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) break;
        if (!socket) {
          pause.expires_after(std::chrono::milliseconds(50));  // Out of descriptors, most likely.
          return pause.async_wait([this](ErrorCode) { accept(); });
        }
        serve_connection(io, std::move(socket), load, handler);
        // Polling is cheaper than an accept that fails.
        if (!readable_within(acceptor.native_handle(), {})) break;
      }
      accept();
    });
  }

  const Handler handler;
  HttpLoad load = {};
  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  asio::steady_timer pause{io};
};

HttpServer::HttpServer(Handler handler) : impl_(new Impl{std::move(handler)}) {}

HttpServer::~HttpServer() = default;

Status HttpServer::accept_from(const HttpPort& port) {
  const int copy = ::fcntl(port.listener.get(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return system_error("cannot copy a descriptor");
  impl_->acceptor.assign(port.address.find(':') == std::string::npos ? tcp::v4() : tcp::v6(), copy);
  impl_->acceptor.non_blocking(true);
  // The kernel reports a connection when its first bytes arrive, or else after this time.
  const int seconds = 1;
  ::setsockopt(copy, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof(seconds));
  impl_->accept();
  return {};
}

void HttpServer::while_readable(const UniqueFd& fd, std::function<bool()> task) {
  const int flags = ::fcntl(fd.get(), F_GETFL);
  Impl::watch(std::make_shared<Impl::Descriptor>(impl_->io, ::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)),
              std::move(task));
  ::fcntl(fd.get(), F_SETFL, flags);  // Asio has made the descriptor non-blocking.
}

void HttpServer::post(std::function<void()> task) { asio::post(impl_->io, std::move(task)); }

void HttpServer::run() { impl_->io.run(); }

void HttpServer::stop() { impl_->io.stop(); }

}  // namespace rayenv::agent
