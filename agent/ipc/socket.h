// Unix stream sockets between rayenv's own processes: frames of bytes, and passed descriptors.
#pragma once

#include <chrono>
#include <optional>
#include <rayenv/files.hpp>

namespace rayenv::agent {

struct SocketPair {
  UniqueFd ours;
  UniqueFd theirs;
};

Result<UniqueFd> listen_on(const fs::path& socket);
Result<UniqueFd> connect_to(const fs::path& socket);
Result<SocketPair> make_socket_pair();
// Limits how long each later send and receive on the socket may block.
void set_timeout(const UniqueFd& socket, std::chrono::seconds timeout);
bool has_hung_up(const UniqueFd& socket);

// A frame is a 32-bit size in the machine's byte order, followed by that many bytes.
Status send_frame(const UniqueFd& socket, std::string body);
Result<std::string> receive_frame(const UniqueFd& socket, uint32_t largest_bytes);

Status send_descriptor(const UniqueFd& socket, const UniqueFd& descriptor);
// Returns nullopt at the end of the stream. Returns a closed UniqueFd if this process has reached
// its limit of open files.
std::optional<UniqueFd> receive_descriptor(const UniqueFd& socket);

}  // namespace rayenv::agent
