#include "agent/runner/runner.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <csignal>

#include "agent/base/log.h"
#include "agent/base/orphans.h"
#include "agent/base/process.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

constexpr auto kShutdownTimeout = 5s;
constexpr int kTickMilliseconds = 100;
constexpr const char* kCleanExit = "exited with status 0";

Result<rayenv_code> exchange_messages(const UniqueFd& socket, const HookCall& call,
                                      const HostRequestHandler& handler) {
  RAYENV_TRY(send_message(socket, call));
  while (true) {
    RAYENV_ASSIGN(message, receive_json(socket, kLargestRunnerMessage));
    if (has_type<HookResult>(message)) {
      RAYENV_ASSIGN(result, parse_message<HookResult>(std::move(message)));
      return result.code;
    }
    RAYENV_ASSIGN(request, parse_message<HostRequest>(std::move(message)));
    RAYENV_ASSIGN(reply, handler(request));
    RAYENV_TRY(send_message(socket, reply));
  }
}

}  // namespace

Result<std::shared_ptr<Runner>> Runner::start(const Strings& command,
                                              std::chrono::seconds timeout) {
  RAYENV_ASSIGN(control, make_socket_pair());
  RAYENV_ASSIGN(pid, spawn({command, with_owner(node_environ()), {}},
                           {control.theirs.get(), STDERR_FILENO, STDERR_FILENO}));
  control.theirs.reset();
  auto pidfd = open_pidfd(pid);
  if (!pidfd.ok()) {
    kill_and_reap(pid);
    return pidfd.status();
  }
  set_timeout(control.ours, timeout);
  auto runner =
      std::make_shared<Runner>(pid, std::move(*pidfd), std::move(control.ours), command.back());
  auto greeting = receive_json(runner->control_);
  if (!greeting.ok()) {
    const auto slow =
        "it had not loaded the plugin after " + std::to_string(timeout.count()) + " s";
    return error("its process " + runner->wait_for_exit(1s, slow))
        .hint("a plugin must do no work while it is loaded, as in a static constructor");
  }
  RAYENV_ASSIGN(description, parse_message<Greeting>(std::move(*greeting)));
  const std::lock_guard lock(runner->mutex_);
  runner->description_ = static_cast<const Description&>(description);
  runner->is_exit_expected_ = false;
  return runner;
}

Runner::Runner(pid_t pid, UniqueFd pidfd, UniqueFd control, fs::path file)
    : pid_(pid),
      pidfd_(std::move(pidfd)),
      control_(std::move(control)),
      file_(std::move(file)),
      wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      watcher_([this] { watch(); }) {}

Runner::~Runner() { (void)shut_down(); }

Status Runner::shut_down() {
  {
    const std::lock_guard lock(mutex_);
    is_exit_expected_ = true;
  }
  ::shutdown(control_.get(), SHUT_RDWR);
  const auto end =
      wait_for_exit(kShutdownTimeout, "it had not shut down after " +
                                          std::to_string(kShutdownTimeout.count()) + " s");
  return end == kCleanExit ? Status() : error("its process " + end);
}

bool Runner::alive() const {
  const std::lock_guard lock(mutex_);
  return kill_reason_.empty() && !ends_within(pidfd_, 0ms);
}

bool Runner::was_killed() const {
  const std::lock_guard lock(mutex_);
  return !kill_reason_.empty();
}

Result<UniqueFd> Runner::connect() {
  RAYENV_ASSIGN(pair, make_socket_pair());
  // If sending fails, our end reads as closed, as it does after any other failure of the runner.
  (void)send_descriptor(control_, pair.theirs);
  return std::move(pair.ours);
}

Result<rayenv_code> Runner::call(const HookCall& message, const HostRequestHandler& handler,
                                 const std::stop_source& stop, Clock::time_point deadline) {
  RAYENV_ASSIGN(socket, connect());
  std::unique_lock lock(mutex_);
  if (message.hook == Hook::kDeleteForWorker) abandon_inspections(message.worker_id);
  const auto watched =
      calls_.insert(calls_.end(), {message.hook, message.worker_id, socket.get(), stop, deadline});
  if (!exit_description_.empty()) ::shutdown(socket.get(), SHUT_RDWR);
  if (calls_.size() == 1) ::eventfd_write(wake_.get(), 1);
  lock.unlock();
  auto code = exchange_messages(socket, message, handler);
  lock.lock();
  const bool is_abandoned = watched->is_abandoned;
  calls_.erase(watched);
  lock.unlock();
  if (code.ok()) return code;
  if (is_abandoned) return RAYENV_CANCELLED;
  return error(std::string(hook_name(message.hook)) + " failed: the plugin's process " +
               wait_for_exit(1s, "it broke off a call: " + code.status().message()));
}

Result<RunnerState> Runner::state() {
  RAYENV_ASSIGN(socket, connect());
  set_timeout(socket, 10s);
  RAYENV_TRY(send_json(socket, {{"type", StateRequest::kType}}));
  return receive_message<RunnerState>(socket);
}

void Runner::watch() {
  std::array<pollfd, 2> events{{{pidfd_.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
  for (bool busy = false; events[0].revents == 0;) {
    ::poll(events.data(), events.size(), busy || !wake_ ? kTickMilliseconds : -1);
    eventfd_t ignored = 0;
    ::eventfd_read(wake_.get(), &ignored);
    const std::lock_guard lock(mutex_);
    enforce_deadlines();
    busy = !calls_.empty();
  }
  const int status = kill_and_reap(pid_);
  const std::lock_guard lock(mutex_);
  exit_description_ =
      kill_reason_.empty() ? describe_end(status) : "was killed because " + kill_reason_;
  if (!is_exit_expected_) {
    log(Level::kWarning, "the process of " + file_.string() + " " + exit_description_ +
                             "; the next call starts a new process");
  }
  for (const auto& call : calls_) {
    call.stop.request_stop();
    ::shutdown(call.socket, SHUT_RDWR);  // The plugin's child may hold the other end open.
  }
  ended_.notify_all();
}

// An inspect_worker call that outlasts its worker may never return, and must not keep one of the
// agent's threads waiting.
void Runner::abandon_inspections(const std::string& worker_id) {
  for (auto& call : calls_) {
    if (call.hook != Hook::kInspectWorker || call.worker_id != worker_id) continue;
    call.is_abandoned = true;
    ::shutdown(call.socket, SHUT_RDWR);
  }
}

void Runner::enforce_deadlines() {
  const auto now = Clock::now();
  for (auto& call : calls_) {
    if (now > call.deadline) call.stop.request_stop();
    if (call.hook == Hook::kInspectWorker) continue;
    if (call.stop.stop_requested()) call.kill_time = std::min(call.kill_time, now + kCancelGrace);
    if (now < call.kill_time) continue;
    kill(std::string(hook_name(call.hook)) + " went on for " +
         std::to_string(kCancelGrace.count()) + " s after it timed out or was cancelled");
  }
}

void Runner::kill(const std::string& reason) {
  if (kill_reason_.empty()) kill_reason_ = reason;
  send_signal(pidfd_, SIGKILL);
}

std::string Runner::wait_for_exit(std::chrono::seconds timeout, const std::string& reason) {
  std::unique_lock lock(mutex_);
  const auto ended = [this] { return !exit_description_.empty(); };
  if (!ended_.wait_for(lock, timeout, ended)) kill(reason);
  ended_.wait(lock, ended);
  return exit_description_;
}

}  // namespace rayenv::agent
