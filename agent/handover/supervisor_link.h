// The host's end of its socket to the supervisor, which keeps what a next host would need.
//
// The words are sent as to a runner. Both ends are one program, so the format has no version.
//
//   host:        keep KEY VALUE HAS_FD     and then the descriptor
//                drop KEY
//                abandoned ENV_ID          the raylet's references to it no longer count
//                serving
//                stopping                  no host is to follow, however this one ends
//                reply (ID STATUS BODY GAINED LOST)...    the ids of envs whose references changed
//   supervisor:  (ID DEATHS METHOD PATH AUTHORIZATION BODY)...
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

// The method of a request that gives back the reference of a reply that was never delivered. No
// HTTP method has a space.
inline constexpr const char* kTakeBack = "take back";

// The method of a request that only shows that the host still answers.
inline constexpr const char* kPing = "ping host";
inline constexpr std::chrono::seconds kPingEvery{2};
// When the host or the supervisor has been silent for this long, the other one takes it for frozen.
// That leaves a worker most of the 60 s that the raylet gives it.
inline constexpr std::chrono::seconds kFrozenAfter{20};

// Of the body of one reply. Escaping may double it, and a message's size has 32 bits.
inline constexpr size_t kLargestReply = size_t{1} << 30;

inline constexpr size_t kRequestWords = 6;
inline constexpr size_t kReplyWords = 5;

struct SavedItem {
  std::string value;
  UniqueFd fd;
};

// What a host starts with. It is all in memory, so it holds secrets safely and needs no disk.
struct SavedState {
  // Those whose keys start with `folder`, by the rest of the key.
  std::map<std::string, SavedItem> take(const std::string& folder);

  std::string death;  // How the last host ended. Empty for the first.
  std::map<std::string, SavedItem> items;
  std::map<std::string, int> references;  // The raylet's, by env id.
};

// Any thread may use it. With no socket, as in a command, it does nothing.
class SupervisorLink {
 public:
  explicit SupervisorLink(UniqueFd socket = UniqueFd()) : socket_(std::move(socket)) {}

  // The supervisor gets a copy of `fd`, and so shares any lock on it.
  void save(const std::string& key, const std::string& value, const UniqueFd& fd = UniqueFd());
  void drop(const std::string& key) { send({"drop", key}); }
  void send(Strings words, const UniqueFd& fd = UniqueFd());

  const UniqueFd& socket() const { return socket_; }

 private:
  const UniqueFd socket_;
  std::mutex mutex_;  // Held while sending.
};

}  // namespace rayenv::agent
