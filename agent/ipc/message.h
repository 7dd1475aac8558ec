// Messages on the launch socket, which the launcher and the workers' entry script connect to.
//
// A connection carries one request and its reply. A message is a 32-bit size, in the machine's byte
// order, and then that many bytes of words, each ended by NUL. The first word is the verb:
//
//   start N ARG{N} NAME=VALUE...    the raylet's command and variables, from the process itself
//   restart ...                     the same, after the host died without answering
//   ready WORKER_ID                 the worker has registered with the raylet
//   failed WORKER_ID CAUSE          it is about to exit without having registered
//   grant WORKER_ID JOB_ID JSON IDLE PENDING TOTAL
//                                   its lease or its activity has changed, and user code waits
//   refused JOB_ID CAUSE            it is about to fail a lease
//   exiting                         a forked worker has left Ray's script, and reads no reply
//
// The reply is `error MESSAGE` or `ok`; to start, `ok CWD N ARG{N} NAME=VALUE...` or
// `forked`; to grant, it may be `ok retire`.
//
// A template and its forks each keep a connection. READS and CHANGED are names joined by '='.
//
//   template ID CAUSE READS SOURCE...
//                                   it has loaded from these sources (agent/warm/sources.h). CAUSE
//                                   is why it is unfit, or empty. The agent then sends one byte for
//                                   each fork that it wants
//   fork ID                         for a child of that template, which says `spare PID READS`,
//                                   gets `ok CWD MODE GROUP CHANGED N ARG{N} NAME=VALUE...`, says
//                                   `ready` and gets `ok`. It may say `failed CAUSE` instead
//
// Both ends come from one installation, so this format is private and has no version.
#pragma once

#include <chrono>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <span>

namespace rayenv::agent {

Result<UniqueFd> listen_on(const fs::path& socket);
Result<UniqueFd> connect_to(const fs::path& socket);
// Bounds each later send and receive.
void set_timeout(const UniqueFd& socket, std::chrono::seconds timeout);

Status send_message(const UniqueFd& socket, const Strings& words);
// Linux lets a command and its variables take at most 6 MiB.
Result<Strings> receive_message(const UniqueFd& socket, uint32_t largest_bytes = 16U << 20);

// The `N ARG{N} NAME=VALUE...` part of a message.
struct WireCommand {
  Strings argv;
  Strings env;
};
Strings pack_command(Strings head, const WireCommand& command);
Result<WireCommand> unpack_command(const Strings& words, size_t head_size);

}  // namespace rayenv::agent
