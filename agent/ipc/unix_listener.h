// Lets in only the agent's own user, on a Unix socket.
#pragma once

#include <functional>
#include <rayenv/files.hpp>
#include <thread>

namespace rayenv::agent {

class UnixListener {
 public:
  // Must not block. The pid is the peer's.
  using Admit = std::function<void(UniqueFd connection, pid_t pid)>;

  ~UnixListener() { close(); }

  // `name` is the socket's, for the log.
  void open(UniqueFd listener, std::string name, Admit admit);
  // No later host can listen on the socket.
  void close();

 private:
  UniqueFd listener_;
  std::jthread thread_;
};

}  // namespace rayenv::agent
