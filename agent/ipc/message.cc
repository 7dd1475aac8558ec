#include "agent/ipc/message.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <charconv>
#include <cstring>

namespace rayenv::agent {
namespace {

Result<UniqueFd> open_socket(const fs::path& path, const std::string& verb,
                             int (*operation)(int, const sockaddr*, socklen_t)) {
  const auto action = "cannot " + verb + " " + path.string();
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.native().size() >= sizeof(address.sun_path)) return system_error(action, ENAMETOOLONG);
  path.native().copy(address.sun_path, sizeof(address.sun_path));
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket ||
      operation(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) {
    return system_error(action);
  }
  return socket;
}

Status receive_exactly(const UniqueFd& socket, char* data, size_t size) {
  while (size > 0) {
    const auto count = ::recv(socket.get(), data, size, 0);
    if (count == 0) return error("the connection was closed");
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return system_error("cannot receive", errno == EAGAIN ? ETIMEDOUT : errno);
    data += count;
    size -= static_cast<size_t>(count);
  }
  return {};
}

}  // namespace

Result<UniqueFd> listen_on(const fs::path& socket) {
  RAYENV_ASSIGN(listener, open_socket(socket, "listen on", ::bind));
  if (::listen(listener.get(), SOMAXCONN) != 0) return system_error("cannot listen");
  return std::move(listener);
}

Result<UniqueFd> connect_to(const fs::path& socket) {
  return open_socket(socket, "connect to", ::connect);
}

void set_timeout(const UniqueFd& socket, std::chrono::seconds timeout) {
  const timeval limit{.tv_sec = timeout.count(), .tv_usec = 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

Status send_message(const UniqueFd& socket, const Strings& words) {
  std::string frame(sizeof(uint32_t), '\0');
  for (const auto& word : words) frame.append(word, 0, word.find('\0')).push_back('\0');
  const auto size = static_cast<uint32_t>(frame.size() - sizeof(uint32_t));
  std::memcpy(frame.data(), &size, sizeof(size));
  for (std::string_view rest = frame; !rest.empty();) {
    const auto count = ::send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return system_error("cannot send");
    if (count > 0) rest.remove_prefix(static_cast<size_t>(count));
  }
  return {};
}

Result<Strings> receive_message(const UniqueFd& socket, uint32_t largest_bytes) {
  uint32_t size = 0;
  RAYENV_TRY(receive_exactly(socket, reinterpret_cast<char*>(&size), sizeof(size)));
  if (size > largest_bytes) {
    return error("the message is larger than the limit of " + std::to_string(largest_bytes >> 20) +
                 "MiB");
  }
  std::string body(size, '\0');
  RAYENV_TRY(receive_exactly(socket, body.data(), size));
  if (!body.ends_with('\0')) return error("the message does not end in NUL");
  Strings words;
  for (size_t at = 0; at < size; at += words.back().size() + 1) words.emplace_back(&body[at]);
  return words;
}

Strings pack_command(Strings head, const WireCommand& command) {
  head.push_back(std::to_string(command.argv.size()));
  head.insert(head.end(), command.argv.begin(), command.argv.end());
  head.insert(head.end(), command.env.begin(), command.env.end());
  return head;
}

Result<WireCommand> unpack_command(const Strings& words, size_t head_size) {
  if (words.size() <= head_size) return error("the message holds no command");
  const auto& number = words[head_size];
  const auto rest = std::span(words).subspan(head_size + 1);
  size_t count = 0;
  std::from_chars(number.data(), number.data() + number.size(), count);
  if (count == 0 || count > rest.size()) return error("the message has a wrong argument count");
  const auto middle = rest.begin() + static_cast<std::ptrdiff_t>(count);
  return WireCommand{{rest.begin(), middle}, {middle, rest.end()}};
}

}  // namespace rayenv::agent
