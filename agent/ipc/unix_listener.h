// Accepts connections on a Unix socket, but only from the agent's own user.
#pragma once

#include <functional>
#include <rayenv/files.hpp>
#include <thread>

namespace rayenv::agent {

class UnixListener {
 public:
  // Receives each connection and the peer's pid. Must not block.
  using OnAccept = std::function<void(UniqueFd connection, pid_t pid)>;

  ~UnixListener() { close(); }

  // `name` identifies the socket in the log.
  void open(UniqueFd listener, std::string name, OnAccept on_accept);
  // Shuts the socket down for good: no later host can listen on it.
  void close();

 private:
  UniqueFd listener_;
  std::jthread thread_;
};

}  // namespace rayenv::agent
