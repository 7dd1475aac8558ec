#include "agent/warm/template_process.h"

#include <sys/socket.h>

#include <csignal>
#include <rayenv/value.hpp>

#include "agent/base/installation.h"
#include "agent/base/process_table.h"
#include "agent/ipc/socket.h"

namespace rayenv::agent {

Status TemplateProcess::start(const std::string& id, const ForkSpec& fork_spec,
                              const TemplateSetup& setup) {
  const auto& given = fork_spec.inheritance;
  const std::string launcher = installation_root() / "bin/rayenv-launch";
  const Json order{{"id", id},
                   {"required", fork_spec.preloads.required},
                   {"optional", fork_spec.preloads.optional},
                   {"changed_variables", fork_spec.preloads.changed_variables},
                   {"left_out", fork_spec.preloads.left_out},
                   {"layer", fork_spec.layer},
                   {"projects", fork_spec.projects},
                   {"runs_ahead", fork_spec.runs_ahead},
                   {"reaper", launcher},
                   {"blocked_signals", given.blocked_signals},
                   {"ignored_signals", given.ignored_signals},
                   {"umask", given.umask},
                   {"open_files", given.open_files}};
  ProcessSpec spec{fork_spec.wrapper, fork_spec.variables, fork_spec.cwd};
  // The interposer is added after the wrappers, which could copy its path into other variables.
  append(spec.argv, {launcher, "--interpose", installation_root() / "lib/rayenv-interposer.so"});
  append(spec.argv, fork_spec.python);
  append(spec.argv, {setup.entry_script, setup.socket, to_json_text(order)});
  append(spec.argv, fork_spec.args);
  RAYENV_ASSIGN(stdin_pair, make_socket_pair());
  stdin_socket_ = std::move(stdin_pair.ours);
  RAYENV_ASSIGN(pid, spawn(spec, {stdin_pair.theirs.get(), setup.streams.out, setup.streams.err}));
  auto pidfd = open_pidfd(pid);
  auto status = pidfd.ok() ? move_to_cgroup(pid, given.cgroup) : pidfd.status();
  if (!status.ok()) {
    kill_and_reap(pid);
    return status;
  }
  pid_ = pid;
  pidfd_ = std::move(*pidfd);
  return {};
}

void TemplateProcess::on_loaded(UniqueFd connection, std::span<const std::string> sources) {
  orders_ = std::move(connection);
  sources_ = std::make_shared<const TemplateSources>(sources, began_);
}

void TemplateProcess::order_fork() {
  has_forked_ = true;
  ::send(orders_.get(), "f", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

uint64_t TemplateProcess::resident_bytes() const {
  const auto process = Process::read(pid_);
  return process ? static_cast<uint64_t>(process->resident_bytes) : 0;
}

void TemplateProcess::dismiss() {
  if (!has_forked_ && is_running()) ::kill(-pid_, SIGKILL);
  orders_.reset();
}

void TemplateProcess::reap() {
  if (is_running()) kill_and_reap(std::exchange(pid_, 0));
  pidfd_.reset();
}

}  // namespace rayenv::agent
