// rayenv-agent. The raylet SIGKILLs its child at every stop, so that child is only a supervisor.
// The plugins run in a second process, the host, which sees the supervisor die and then runs the
// delete hooks.
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>

#include "agent/base/process.h"
#include "agent/host/host.h"

namespace rayenv::agent {
namespace {

void redirect(const std::string& path, int target) {
  if (path.empty()) return;
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (file) ::dup2(file.get(), target);
}

void prepare_process(const Flags& flags) {
  redirect(flags.stdout_file, STDOUT_FILENO);
  redirect(flags.stderr_file, STDERR_FILENO);
  std::signal(SIGPIPE, SIG_IGN);
  // The raylet ignores SIGCHLD, and inheriting that would lose every child's exit status.
  std::signal(SIGCHLD, SIG_DFL);
  // The host keeps a descriptor open for each worker.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

// Returns when the supervisor or the raylet has gone, or a signal asks for a stop.
void wait_for_stop(const UniqueFd& supervisor, const UniqueFd& signals) {
  struct stat input {};
  const bool has_pipe = ::fstat(STDIN_FILENO, &input) == 0 && S_ISFIFO(input.st_mode);
  pollfd raylet{has_pipe ? STDIN_FILENO : -1, 0, 0};
  UniqueFd process;
  const auto pipe_check =
      lookup(node_environ(), "RAY_enable_pipe_based_agent_to_parent_health_check");
  if (contains({"0", "false"}, to_lower(pipe_check))) {
    auto pidfd = open_pidfd(std::atoi(lookup(node_environ(), "RAY_RAYLET_PID").c_str()));
    if (!pidfd.ok()) return;
    process = std::move(*pidfd);
    raylet = {process.get(), POLLIN, 0};
  }
  std::array<pollfd, 3> events{{{supervisor.get(), 0, 0}, raylet, {signals.get(), POLLIN, 0}}};
  while (::poll(events.data(), events.size(), -1) <= 0) {
  }
}

Status supervise(const Flags& flags) {
  // Keep the raylet's stdout and stderr, which the raylet also gives to its workers.
  const UniqueFd out(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  const UniqueFd err(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3));
  prepare_process(flags);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return system_error("cannot make a pipe");
  const UniqueFd supervisor(ends[0]);
  const UniqueFd alive(ends[1]);
  // Open the raylet's port first, so that it cannot be picked as a free port for the dashboard.
  RAYENV_ASSIGN(port, open_raylet_port(flags));
  RAYENV_ASSIGN(setup, HostSetup::make(flags));
  setup.worker_streams = {-1, out.get(), err.get()};
  const auto host = [&, &made = setup](HostStart host_start) {
    const auto signals = take_stop_signals();
    return run_host(flags, made, std::move(host_start),
                    [&] { wait_for_stop(supervisor, signals); });
  };
  return Supervisor(host, {supervisor.get(), out.get(), err.get(), setup.launch_listener.get(),
                           setup.grpc_listener.get(), setup.dashboard_port.listener.get()})
      .run(port);
}

Status run(int argc, char** argv) {
  RAYENV_ASSIGN(flags, Flags::parse(argc, argv));
  return flags.check ? check_host(flags) : supervise(flags);
}

}  // namespace
}  // namespace rayenv::agent

int main(int argc, char** argv) {
  const auto status = rayenv::agent::run(argc, argv);
  if (!status.ok()) std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}
