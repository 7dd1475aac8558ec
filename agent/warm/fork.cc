#include "agent/warm/fork.h"

#include <poll.h>

#include <csignal>

#include "agent/ipc/message.h"

namespace rayenv::agent {
namespace {

Status await_ready(const UniqueFd& connection, const UniqueFd& launcher,
                   std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> events{{{connection.get(), POLLIN, 0}, {launcher.get(), POLLIN, 0}}};
  while (::poll(events.data(), events.size(), static_cast<int>(timeout.count())) < 0) {
  }
  if (events[0].revents == 0) return error("it did not register in time");
  const auto message = receive_message(connection);
  if (!message.ok()) return error("it ended before it registered");
  return message->front() == "ready" ? Status() : error(message->back());
}

}  // namespace

Result<Fork> Fork::receive(UniqueFd connection) {
  const auto message = receive_message(connection);
  if (!message.ok()) return error("it ended, or stalled, as soon as it was made");
  if (message->size() != 3 || message->front() != "spare") return error(message->back());
  const auto pid = static_cast<pid_t>(std::strtol((*message)[1].c_str(), nullptr, 10));
  RAYENV_ASSIGN(pidfd, open_pidfd(pid));
  return Fork{pid, std::move(pidfd), std::move(connection), split(message->back(), '=')};
}

Status Fork::become(const ForkSpec& fork_spec, const std::string& mode,
                    const WorkerProcess& launcher, std::chrono::milliseconds timeout) const {
  const Strings head{"ok", fork_spec.cwd, mode, std::to_string(fork_spec.inheritance.group),
                     join(changed, "=")};
  // Once it has registered, a fork whose score cannot be set could no longer give way.
  auto status = copy_oom_score_adj(launcher.pid, pid);
  if (status.ok()) {
    status = send_message(connection,
                          pack_command(head, {fork_spec.args, to_entries(fork_spec.variables)}));
  }
  if (status.ok()) status = await_ready(connection, launcher.pidfd, timeout);
  if (!status.ok()) {
    send_signal(pidfd, SIGKILL);
    ends_within(pidfd, std::chrono::seconds(3));
    return status;
  }
  (void)copy_oom_score_adj(launcher.pid, pid);
  (void)send_message(connection, {"ok"});
  return {};
}

}  // namespace rayenv::agent
