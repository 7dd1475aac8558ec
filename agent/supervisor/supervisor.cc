#include "agent/supervisor/supervisor.h"

#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "agent/base/folders.h"
#include "agent/base/process.h"
#include "agent/ipc/socket.h"
#include "proto/supervisor.pb.h"

namespace rayenv::agent {
namespace {

constexpr int kMostFailedStarts = 5;
constexpr std::chrono::milliseconds kPauseAfterFailedStart{100};
// The exit status of a host that has stopped cleanly. It is not 0, so that a plugin's exit(0)
// counts as a crash.
constexpr int kCleanStopStatus = 75;
constexpr size_t kBatchBytes = 65536;
// A host answers no ping while it loads its plugins or runs its last deletes.
constexpr std::chrono::seconds kStartOrStopTimeout{60};
// The time-out of each system call on the host's socket. A write that has sent part of its message
// can wait twice this long.
constexpr auto kSocketTimeout = kFrozenAfter / 2;
constexpr const char* kFrozen = "stopped answering";

// The raylet leaks descriptors to its child, including sockets that must not outlive the raylet.
// Only a host may close them: one is a pipe, and the raylet takes its closing for the agent's
// death.
void close_all_but(const std::set<int>& kept) {
  for (const auto& entry : list_folder("/proc/self/fd")) {
    const int fd = std::stoi(entry.filename());
    if (fd > STDERR_FILENO && !kept.contains(fd)) ::close(fd);
  }
}

}  // namespace

Supervisor::Supervisor(Host host, std::set<int> inherited_fds)
    : host_(std::move(host)),
      inherited_fds_(std::move(inherited_fds)),
      http_([this](HttpRequest request, HttpServer::Respond respond) {
        submit(std::move(request), std::move(respond));
      }) {}

Status Supervisor::run(const HttpPort& port) {
  RAYENV_TRY(http_.accept_from(port));
  port_ = port.number;
  RAYENV_TRY(start_timer());
  RAYENV_TRY(start_host());
  http_.run();
  return outcome_;
}

void Supervisor::submit(HttpRequest request, HttpServer::Respond respond) {
  // Requests that arrive together go to the host together.
  if (last_sent_ == last_id_) http_.post([this] { send_unsent(); });
  open_[++last_id_] = {std::move(request), std::move(respond)};
}

// If a write fails, the host is exiting or gets killed, and the next host receives the requests.
void Supervisor::send_unsent() {
  if (!serving_ || !kill_reason_.empty()) return;
  for (auto next = open_.upper_bound(last_sent_); next != open_.end();) {
    handover::Requests batch;
    for (size_t bytes = 0; next != open_.end() && bytes < kBatchBytes; ++next) {
      const auto& [id, open] = *next;
      auto& request = *batch.add_requests();
      request.set_id(id);
      request.set_deaths(open.deaths);
      request.set_method(open.request.method);
      request.set_path(open.request.path);
      request.set_authorization(open.request.authorization);
      request.set_body(open.request.body);
      bytes += request.ByteSizeLong();
    }
    const auto began = Clock::now();
    if (!send_frame(socket_, batch.SerializeAsString()).ok() &&
        Clock::now() - began > kSocketTimeout / 2) {
      return kill_host(kFrozen);
    }
  }
  last_sent_ = last_id_;
}

Status Supervisor::start_timer() {
  timer_ = UniqueFd(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const itimerspec period{{kPingEvery.count(), 0}, {kPingEvery.count(), 0}};
  if (!timer_ || ::timerfd_settime(timer_.get(), 0, &period, nullptr) != 0) {
    return system_error("cannot start a timer");
  }
  http_.while_readable(timer_, [this] {
    uint64_t ticks = 0;
    if (::read(timer_.get(), &ticks, sizeof(ticks)) > 0) check_host();
    return true;
  });
  return {};
}

void Supervisor::check_host() {
  const bool answers_pings = serving_ && !stopping_;
  silence_ += kPingEvery;
  if (silence_ > (answers_pings ? kFrozenAfter : kStartOrStopTimeout)) return kill_host(kFrozen);
  if (!answers_pings || std::exchange(is_ping_open_, true)) return;
  submit({kPing, "", "", ""}, [this](const HttpResponse&) {
    is_ping_open_ = false;
    silence_ = {};
  });
}

void Supervisor::kill_host(std::string reason) {
  if (kill_reason_.empty()) kill_reason_ = std::move(reason);
  send_signal(pidfd_, SIGKILL);
}

Status Supervisor::start_host() {
  RAYENV_ASSIGN(pair, make_socket_pair());
  pid_ = ::fork();
  if (pid_ < 0) return system_error("cannot fork");
  if (pid_ == 0) become_host(std::move(pair.theirs));
  socket_ = std::move(pair.ours);
  set_timeout(socket_, kSocketTimeout);
  silence_ = {};
  kill_reason_.clear();
  RAYENV_ASSIGN(pidfd, open_pidfd(pid_));
  pidfd_ = std::move(pidfd);
  http_.while_readable(pidfd_, [this] {
    on_host_end();
    return false;
  });
  http_.while_readable(socket_, [this, pid = pid_] { return pid == pid_ && receive(); });
  return {};
}

void Supervisor::become_host(UniqueFd socket) {
  auto kept = inherited_fds_;
  kept.insert(socket.get());
  for (const auto& [key, item] : saved_state_.items) kept.insert(item.fd.get());
  close_all_but(kept);
  ::setpgid(0, 0);  // Ray's reaper kills the raylet's whole group when a driver dies.
  CrashTracker::watch_faults();
  const auto status = host_({std::move(socket), std::move(saved_state_), &crash_tracker_, port_});
  if (!status.ok()) std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
  std::fflush(nullptr);
  ::_exit(status.ok() ? kCleanStopStatus : 1);
}

bool Supervisor::receive() {
  const auto frame = receive_frame(socket_, UINT32_MAX);
  handover::FromHost message;
  if (!frame.ok() || !message.ParseFromString(*frame)) {
    const auto cause = frame.ok() ? "not valid protobuf" : frame.status().message();
    // A host that closes the socket is exiting, and its own exit status says why.
    if (!has_hung_up(socket_)) kill_host("sent the supervisor an unreadable message: " + cause);
    return false;
  }
  if (message.has_save()) {
    auto fd = message.save().has_descriptor() ? receive_descriptor(socket_) : UniqueFd();
    if (!fd) {  // The host's later messages could not be trusted.
      kill_host("sent the supervisor a message without its file descriptor");
      return false;
    }
    saved_state_.items[message.save().key()] = {message.save().value(), std::move(*fd)};
  } else if (message.has_drop_key()) {
    saved_state_.items.erase(message.drop_key());
  } else if (message.has_abandoned_env_id()) {
    saved_state_.references.erase(message.abandoned_env_id());
  } else if (message.has_replies()) {
    for (auto& reply : *message.mutable_replies()->mutable_replies()) deliver(reply);
  } else if (message.stopping()) {
    stopping_ = true;
  } else if (message.serving()) {
    serving_ = true;
    silence_ = {};
    failed_starts_ = 0;
    last_sent_ = 0;
    send_unsent();
  }
  return true;
}

// Closes the request and counts its env reference in one step, so no reference is counted twice.
void Supervisor::deliver(handover::Reply& reply) {
  auto closed = open_.extract(reply.id());
  if (!closed) return;
  const auto& gained = reply.gained_env_id();
  const auto& lost = reply.lost_env_id();
  HttpResponse response{reply.status(), std::move(*reply.mutable_body())};
  if (!lost.empty() && --saved_state_.references[lost] <= 0) saved_state_.references.erase(lost);
  if (!gained.empty()) {
    ++saved_state_.references[gained];
    // The raylet repeats a request whose connection dropped, and will send only one delete.
    response.if_undelivered = [this, gained] {
      submit({kTakeBack, "", "", gained}, [](const HttpResponse&) {});
    };
  }
  closed.mapped().respond(std::move(response));
}

void Supervisor::on_host_end() {
  ::shutdown(socket_.get(), SHUT_RDWR);
  while (receive()) {
  }
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0));
  if (WIFEXITED(status) && WEXITSTATUS(status) == kCleanStopStatus) return end({});
  const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  auto death = was_killed && !kill_reason_.empty() ? kill_reason_ : describe_end(status);
  const auto calls = crash_tracker_.record_host_exit(!was_killed);
  if (!calls.empty()) death += " in " + calls;
  if (stopping_) return end(error("the process that hosts the plugins " + death));
  // A crash in a hook is not a failed start: CrashTracker will block the call if it recurs.
  const bool is_failed_start = (!was_killed || !kill_reason_.empty()) && calls.empty();
  if (std::exchange(serving_, false)) {
    for (auto& [id, open] : open_) ++open.deaths;
  } else if (is_failed_start &&
             (saved_state_.death.empty() || ++failed_starts_ >= kMostFailedStarts)) {
    return end(error("the agent cannot start: the process that hosts the plugins " + death));
  } else {
    std::this_thread::sleep_for(kPauseAfterFailedStart);
  }
  saved_state_.death = death;
  if (auto started = start_host(); !started.ok()) end(std::move(started));
}

void Supervisor::end(Status outcome) {
  outcome_ = std::move(outcome);
  http_.stop();
}

}  // namespace rayenv::agent
