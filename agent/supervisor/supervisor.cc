#include "agent/supervisor/supervisor.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "agent/base/folders.h"
#include "agent/base/process.h"
#include "agent/runner/protocol.h"

namespace rayenv::agent {
namespace {

constexpr int kMostFailedStarts = 5;
constexpr std::chrono::milliseconds kPauseAfterFailedStart{100};
// A host says with this status that it has stopped in good order. A plugin's exit(0) is a crash.
constexpr int kStopped = 75;
constexpr size_t kBatchBytes = 65536;

// The raylet leaks descriptors, sockets among them, that must not outlive it. Only a host may
// close them: the raylet takes the closing of one, a pipe, for its agent's death.
void close_all_but(const std::set<int>& kept) {
  for (const auto& entry : list_folder("/proc/self/fd")) {
    const int fd = std::stoi(entry.filename());
    if (fd > STDERR_FILENO && !kept.contains(fd)) ::close(fd);
  }
}

}  // namespace

Supervisor::Supervisor(Host host, std::set<int> passed_on)
    : host_(std::move(host)),
      passed_on_(std::move(passed_on)),
      http_([this](HttpRequest request, HttpServer::Respond respond) {
        submit(std::move(request), std::move(respond));
      }) {}

Status Supervisor::run(const HttpPort& port) {
  RAYENV_TRY(http_.accept_from(port));
  port_ = port.number;
  RAYENV_TRY(start_host());
  http_.run();
  return outcome_;
}

void Supervisor::submit(HttpRequest request, HttpServer::Respond respond) {
  // Requests that arrive together go to the host together.
  if (last_sent_ == last_id_) http_.post([this] { send_unsent(); });
  open_[++last_id_] = {std::move(request), std::move(respond)};
}

// If this fails the host has died, and the next one gets the requests.
void Supervisor::send_unsent() {
  if (!serving_) return;
  for (auto next = open_.upper_bound(last_sent_); next != open_.end();) {
    Strings words;
    for (size_t bytes = 0; next != open_.end() && bytes < kBatchBytes; ++next) {
      const auto& [id, open] = *next;
      const auto& request = open.request;
      words.insert(words.end(), {std::to_string(id), std::to_string(open.deaths), request.method,
                                 request.path, request.authorization});
      bytes += words.emplace_back(request.body).size();
    }
    (void)send_words(socket_, std::move(words));
  }
  last_sent_ = last_id_;
}

Status Supervisor::start_host() {
  RAYENV_ASSIGN(pair, make_socket_pair());
  pid_ = ::fork();
  if (pid_ < 0) return system_error("cannot fork");
  if (pid_ == 0) become_host(std::move(pair.theirs));
  socket_ = std::move(pair.ours);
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
  auto kept = passed_on_;
  kept.insert(socket.get());
  for (const auto& [key, item] : bequest_.items) kept.insert(item.fd.get());
  close_all_but(kept);
  ::setpgid(0, 0);  // Ray's reaper kills the raylet's whole group when a driver dies.
  Suspects::watch_faults();
  const auto status = host_({std::move(socket), std::move(bequest_), &suspects_, port_});
  if (!status.ok()) std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
  std::fflush(nullptr);
  ::_exit(status.ok() ? kStopped : 1);
}

bool Supervisor::receive() {
  const auto message = receive_words(socket_);
  if (!message.ok()) return false;
  const auto& words = *message;
  if (words[0] == "keep") {
    auto fd = words.at(3) == "1" ? receive_socket(socket_) : UniqueFd();
    if (!fd) {  // Nothing that it says after this could be trusted.
      ::kill(pid_, SIGKILL);
      return false;
    }
    bequest_.items[words[1]] = {words[2], std::move(*fd)};
  } else if (words[0] == "drop") {
    bequest_.items.erase(words.at(1));
  } else if (words[0] == "abandoned") {
    bequest_.references.erase(words.at(1));
  } else if (words[0] == "reply") {
    for (size_t at = 1; at + kReplyWords <= words.size(); at += kReplyWords) {
      deliver(std::span(words).subspan(at, kReplyWords));
    }
  } else if (words[0] == "stopping") {
    stopping_ = true;
  } else if (words[0] == "serving") {
    serving_ = true;
    failed_starts_ = 0;
    last_sent_ = 0;
    send_unsent();
  }
  return true;
}

// A request is closed and its reference counted in one step, so none is counted twice.
void Supervisor::deliver(std::span<const std::string> reply) {
  auto closed = open_.extract(static_cast<uint64_t>(number_in(reply[0])));
  if (!closed) return;
  const auto& gained = reply[3];
  const auto& lost = reply[4];
  HttpResponse response{static_cast<unsigned>(number_in(reply[1])), reply[2]};
  if (!lost.empty() && --bequest_.references[lost] <= 0) bequest_.references.erase(lost);
  if (!gained.empty()) {
    ++bequest_.references[gained];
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
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == kStopped) return end({});
  const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  auto death = describe_end(status);
  const auto calls = suspects_.settle(!was_killed);
  if (!calls.empty()) death += " in " + calls;
  if (stopping_) return end(error("the process that hosts the plugins " + death));
  // A call that is blamed will be barred, so it cannot go on for ever.
  const bool is_failed_start = !was_killed && calls.empty();
  if (std::exchange(serving_, false)) {
    for (auto& [id, open] : open_) ++open.deaths;
  } else if (is_failed_start && (bequest_.death.empty() || ++failed_starts_ >= kMostFailedStarts)) {
    return end(error("the process that hosts the plugins cannot start: it " + death));
  } else {
    std::this_thread::sleep_for(kPauseAfterFailedStart);
  }
  bequest_.death = death;
  if (auto started = start_host(); !started.ok()) end(std::move(started));
}

void Supervisor::end(Status outcome) {
  outcome_ = std::move(outcome);
  http_.stop();
}

}  // namespace rayenv::agent
