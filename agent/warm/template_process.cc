#include "agent/warm/template_process.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <rayenv/value.hpp>

#include "agent/base/installation.h"
#include "agent/runner/protocol.h"

namespace rayenv::agent {
namespace {

std::string stamp_of(const std::string& path) {
  struct stat file {};
  if (::stat(path.c_str(), &file) != 0) return "";
  return join({std::to_string(file.st_ino), std::to_string(file.st_size),
               std::to_string(file.st_mtim.tv_sec), std::to_string(file.st_mtim.tv_nsec)},
              " ");
}

// "" where it would not show all that is read, or where LD_PRELOAD cannot name it.
std::string tracer_for(const Recipe& recipe) {
  const std::string path = installation_root() / "lib/rayenv-getenv.so";
  return recipe.wrapped || path.find_first_of(": $") != std::string::npos ? "" : path;
}

}  // namespace

Status TemplateProcess::start(const std::string& id, const Recipe& recipe,
                              const TemplateSetup& setup) {
  const auto& given = recipe.inheritance;
  const auto tracer = tracer_for(recipe);
  const Json order{{"id", id},
                   {"preload", recipe.preload},
                   {"runs_ahead", recipe.runs_ahead},
                   {"traced", !tracer.empty()},
                   {"reaper", installation_root() / "bin/rayenv-launch"},
                   {"blocked_signals", given.blocked_signals},
                   {"ignored_signals", given.ignored_signals},
                   {"umask", given.umask},
                   {"open_files", given.open_files}};
  ProcessSpec spec{recipe.python, recipe.variables, recipe.cwd};
  append(spec.argv, {setup.entry_script, setup.socket, to_json_text(order)});
  append(spec.argv, recipe.args);
  if (!tracer.empty()) {
    const auto [own, is_new] = spec.env.try_emplace("LD_PRELOAD", tracer);
    if (!is_new) own->second.insert(0, tracer + ":");
  }
  RAYENV_ASSIGN(tie, make_socket_pair());
  tie_ = std::move(tie.ours);
  RAYENV_ASSIGN(pid, spawn(spec, {tie.theirs.get(), setup.streams.out, setup.streams.err}));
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

void TemplateProcess::on_loaded(UniqueFd connection, const Strings& files) {
  orders_ = std::move(connection);
  for (const auto& path : files) {
    std::error_code ignored;
    stamps_[path] = stamp_of(path);
    const auto written = fs::last_write_time(path, ignored);
    if (written > began_ && written <= fs::file_time_type::clock::now()) stamps_[path] = "unknown";
  }
}

void TemplateProcess::order_fork() {
  has_forked_ = true;
  ::send(orders_.get(), "f", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool TemplateProcess::is_stale() const {
  return std::ranges::any_of(stamps_,
                             [](const auto& file) { return stamp_of(file.first) != file.second; });
}

uint64_t TemplateProcess::resident_bytes() const {
  const auto pages = split(read_file("/proc/" + std::to_string(pid_) + "/statm").value_or(""), ' ');
  if (pages.size() < 2) return 0;
  return std::strtoull(pages[1].c_str(), nullptr, 10) * static_cast<uint64_t>(::getpagesize());
}

void TemplateProcess::dismiss() {
  if (!has_forked_) kill();
  orders_.reset();
}

void TemplateProcess::kill() const {
  if (is_running()) ::kill(-pid_, SIGKILL);
}

void TemplateProcess::reap() {
  if (is_running()) kill_and_reap(std::exchange(pid_, 0));
  pidfd_.reset();
}

}  // namespace rayenv::agent
