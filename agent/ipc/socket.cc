#include "agent/ipc/socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace rayenv::agent {
namespace {

// A message of one byte, with ancillary space for one descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> room{};
  msghdr message{nullptr, 0, &data, 1, room.data(), room.size(), 0};
};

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
    const auto count = TEMP_FAILURE_RETRY(::recv(socket.get(), data, size, 0));
    if (count == 0) return error("the connection was closed");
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

bool has_hung_up(const UniqueFd& socket) {
  pollfd event{socket.get(), POLLRDHUP, 0};
  return ::poll(&event, 1, 0) > 0;
}

Status send_frame(const UniqueFd& socket, std::string body) {
  const auto size = static_cast<uint32_t>(body.size());
  body.insert(0, reinterpret_cast<const char*>(&size), sizeof(size));
  for (std::string_view rest = body; !rest.empty();) {
    const auto count = ::send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return system_error("cannot send");
    if (count > 0) rest.remove_prefix(static_cast<size_t>(count));
  }
  return {};
}

Result<std::string> receive_frame(const UniqueFd& socket, uint32_t largest_bytes) {
  uint32_t size = 0;
  RAYENV_TRY(receive_exactly(socket, reinterpret_cast<char*>(&size), sizeof(size)));
  if (size > largest_bytes) {
    return error("the message is larger than the limit of " + std::to_string(largest_bytes >> 20) +
                 "MiB");
  }
  std::string body(size, '\0');
  RAYENV_TRY(receive_exactly(socket, body.data(), size));
  return body;
}

Result<SocketPair> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return system_error("cannot make a socket");
  }
  return SocketPair{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

Status send_descriptor(const UniqueFd& socket, const UniqueFd& descriptor) {
  DescriptorMessage envelope;
  auto* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int fd = descriptor.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  while (::sendmsg(socket.get(), &envelope.message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) return system_error("cannot send");
  }
  return {};
}

std::optional<UniqueFd> receive_descriptor(const UniqueFd& socket) {
  DescriptorMessage envelope;
  const auto count =
      TEMP_FAILURE_RETRY(::recvmsg(socket.get(), &envelope.message, MSG_CMSG_CLOEXEC));
  if (count <= 0) return std::nullopt;
  int fd = -1;
  if (auto* header = CMSG_FIRSTHDR(&envelope.message))
    std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
  return UniqueFd(fd);
}

}  // namespace rayenv::agent
