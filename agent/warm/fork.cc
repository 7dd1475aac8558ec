#include "agent/warm/fork.h"

#include <poll.h>

#include <csignal>

#include "agent/launch/messages.h"

namespace rayenv::agent {
namespace {

// Receives the fork's next message. The error is the fork's own cause, or else `if_silent`.
template <class Message>
Result<Message> receive_from_fork(const UniqueFd& connection, const char* if_silent) {
  auto message = receive_json(connection);
  if (!message.ok()) return error(if_silent);
  if (!has_type<StartFailed>(*message)) return parse_message<Message>(std::move(*message));
  RAYENV_ASSIGN(failure, parse_message<StartFailed>(std::move(*message)));
  return error(failure.cause);
}

Status await_ready(const UniqueFd& connection, const UniqueFd& launcher,
                   std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> events{{{connection.get(), POLLIN, 0}, {launcher.get(), POLLIN, 0}}};
  while (::poll(events.data(), events.size(), static_cast<int>(timeout.count())) < 0) {
  }
  if (events[0].revents == 0) return error("the fork did not register in time");
  return receive_from_fork<WorkerRegistered>(connection, "the fork ended before it registered")
      .status();
}

}  // namespace

Result<Fork> Fork::receive(UniqueFd connection) {
  RAYENV_ASSIGN(fork, receive_from_fork<ForkWaiting>(
                          connection, "the fork ended or stalled right after it was created"));
  RAYENV_ASSIGN(pidfd, open_pidfd(fork.pid));
  return Fork{fork.pid, std::move(pidfd), std::move(connection), std::move(fork.variables_read),
              std::move(fork.names)};
}

uint64_t Fork::private_bytes() const {
  constexpr std::string_view kField = "Private_Dirty:";
  const auto text = read_file("/proc/" + std::to_string(pid) + "/smaps_rollup").value_or("");
  const auto at = text.find(kField);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + kField.size()], nullptr, 10) << 10;
}

Status Fork::become(const ForkSpec& fork_spec, const std::string& mode,
                    const WorkerProcess& launcher, std::chrono::milliseconds timeout) const {
  const ForkIdentity identity{fork_spec.cwd,
                              mode,
                              fork_spec.inheritance.group,
                              fork_spec.args,
                              to_entries(fork_spec.variables),
                              changed,
                              fork_spec.layer,
                              fork_spec.env_key};
  // The score is also copied before the fork registers, because a later failure could no longer
  // fall back to a plain start.
  auto status = copy_oom_score_adj(launcher.pid, pid);
  if (status.ok()) status = send_message(connection, identity);
  if (status.ok()) status = await_ready(connection, launcher.pidfd, timeout);
  if (!status.ok()) {
    send_signal(pidfd, SIGKILL);
    ends_within(pidfd, std::chrono::seconds(3));
    return status;
  }
  (void)copy_oom_score_adj(launcher.pid, pid);
  (void)send_message(connection, Acknowledgement{});
  return {};
}

}  // namespace rayenv::agent
