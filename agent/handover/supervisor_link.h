// The host's end of its socket to the supervisor. The supervisor holds the state that the next host
// would need if this host died. proto/supervisor.proto has the messages.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::handover {
class FromHost;
}

namespace rayenv::agent {

// The method of an internal request that releases the env reference of a reply that was never
// delivered. It cannot clash with an HTTP method, because it contains a space.
inline constexpr const char* kTakeBack = "take back";

// The method of an internal request that checks that the host still answers.
inline constexpr const char* kPing = "ping host";
inline constexpr std::chrono::seconds kPingEvery{2};
// When the host or the supervisor has been silent for this long, the other considers it frozen.
// This limit leaves a worker most of the 60 s that the raylet allows for its start.
inline constexpr std::chrono::seconds kFrozenAfter{20};

// Limits the body of one reply, since a protobuf message must be smaller than 2 GiB.
inline constexpr size_t kLargestReply = size_t{1} << 30;

struct SavedItem {
  std::string value;
  UniqueFd fd;
};

// The state that earlier hosts left for a new host. It is kept only in memory, so it can hold
// secrets and needs no disk space.
struct SavedState {
  // Removes and returns the items whose keys start with `folder`, keyed by the rest of the key.
  std::map<std::string, SavedItem> take(const std::string& folder);

  std::string death;  // How the previous host ended. Empty for the first host.
  std::map<std::string, SavedItem> items;
  std::map<std::string, int> references;  // The raylet's reference counts, by env id.
};

// Thread-safe. Without a socket, as in the `rayenv` command, the methods do nothing.
class SupervisorLink {
 public:
  explicit SupervisorLink(UniqueFd socket = UniqueFd()) : socket_(std::move(socket)) {}

  // The supervisor gets a copy of `fd`, and so shares any lock on it.
  void save(const std::string& key, const std::string& value, const UniqueFd& fd = UniqueFd());
  void drop(const std::string& key);
  void forget_references(const std::string& env_id);
  // Tells the supervisor that no host should follow this one.
  void report_stopping();
  void send(const handover::FromHost& message, const UniqueFd& fd = UniqueFd());

  const UniqueFd& socket() const { return socket_; }

 private:
  const UniqueFd socket_;
  std::mutex mutex_;  // Held while sending.
};

}  // namespace rayenv::agent
