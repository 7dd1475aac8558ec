// How the agent talks to rayenv-runner, and to python/rayenv/_bridge/main.py.
//
// The runner starts with a control socket as its stdin, and first sends `ok DESCRIPTION...` or
// `error MESSAGE` on it. For each call the agent then passes it a new socket, and closes the
// control socket to have it shut down. On a call's socket:
//
//   agent:  HOOK INPUT...      or `state`, which is answered with a RunnerState and nothing more
//   runner: SERVICE ARG...     any number of times, each answered with CODE TEXT...
//   runner: done CODE
//
// Both ends come from one installation, so this format is private and has no version.
#pragma once

#include "agent/loader/library.h"

namespace rayenv::agent {

// Unlike those of the launch socket, these words may hold any byte.
Status send_words(const UniqueFd& socket, Strings words);
// The default limit is twice the most output that a command may have captured.
Result<Strings> receive_words(const UniqueFd& socket, uint32_t largest_bytes = 129U << 20);

struct SocketPair {
  UniqueFd ours;
  UniqueFd theirs;
};
Result<SocketPair> make_socket_pair();
Status send_socket(const UniqueFd& control, const UniqueFd& socket);
// Nothing at the end of the stream. One that this process had no room for is not open.
std::optional<UniqueFd> receive_socket(const UniqueFd& control);

// 0 for what is not a number.
int64_t number_in(const std::string& word);

Strings pack_description(const Description& description);
Result<Description> unpack_description(const Strings& words);
Strings pack_call(Hook hook, const rayenv_call& call);
// The call borrows the words, and has no host.
Result<std::pair<Hook, rayenv_call>> unpack_call(const Strings& words);

// What `rayenv plugin check` compares to find leaks.
struct RunnerState {
  int64_t heap_bytes = 0;
  int64_t descriptors = 0;
  int64_t threads = 0;  // Of the plugin's own.
  int64_t children = 0;
  std::string surroundings;  // The folder, the variables and the signals that are handled.
};

}  // namespace rayenv::agent
