#include "agent/ipc/unix_listener.h"

#include <sys/socket.h>

#include "agent/base/log.h"
#include "agent/base/tasks.h"

namespace rayenv::agent {

void UnixListener::open(UniqueFd listener, std::string name, OnAccept on_accept) {
  listener_ = std::move(listener);
  thread_ = std::jthread([this, name = std::move(name),
                          on_accept = std::move(on_accept)](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      UniqueFd connection(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      ucred peer{};
      socklen_t size = sizeof(peer);
      if (!connection) {
        sleep_for(std::chrono::milliseconds(50), stop);  // Probably out of descriptors.
      } else if (::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                 peer.uid == ::geteuid()) {
        on_accept(std::move(connection), peer.pid);
      } else {
        log(Level::kWarning,
            "refused user " + std::to_string(peer.uid) + " on the " + name + " socket");
      }
    }
  });
}

void UnixListener::close() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  ::shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
  listener_.reset();
}

}  // namespace rayenv::agent
