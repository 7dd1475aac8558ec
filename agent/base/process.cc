#include "agent/base/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <deque>

#include "agent/base/c_strings.h"
#include "agent/base/orphans.h"
#include "agent/base/tasks.h"

namespace rayenv::agent {
namespace {

constexpr auto kTermGrace = std::chrono::seconds(1);
constexpr size_t kTailLines = 30;
constexpr size_t kLongestLine = 16384;
constexpr size_t kMostCaptured = size_t{64} << 20;

struct Pipe {
  UniqueFd read;
  UniqueFd write;
};

Result<Pipe> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return system_error("cannot make a pipe");
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

// Appends the available data to `text`, up to a pipe's capacity. Closes the pipe at end of file.
void drain(UniqueFd& pipe, std::string& text) {
  if (!pipe) return;
  std::array<char, 65536> buffer;
  const auto count = ::read(pipe.get(), buffer.data(), buffer.size());
  if (count > 0) text.append(buffer.data(), static_cast<size_t>(count));
  if (count == 0) pipe.reset();
}

// Splits a command's output into lines, and keeps the last lines for an error message.
class LineReader {
 public:
  explicit LineReader(const std::function<void(std::string_view)>& on_line) : on_line_(on_line) {}

  void read(UniqueFd& pipe, bool last) {
    drain(pipe, pending_);
    const auto end =
        last || pending_.size() > kLongestLine * 8 ? pending_.size() : pending_.rfind('\n') + 1;
    for (auto& line : split(std::string_view(pending_).substr(0, end), '\n')) {
      if (line.size() > kLongestLine) line.replace(kLongestLine, line.size(), "...");
      on_line_(line);
      tail_.push_back(std::move(line));
      if (tail_.size() > kTailLines) tail_.pop_front();
    }
    pending_.erase(0, end);
  }

  std::string tail() const {
    std::string text;
    for (const auto& line : tail_) text += "\n  " + line;
    return text;
  }

 private:
  const std::function<void(std::string_view)>& on_line_;
  std::string pending_;
  std::deque<std::string> tail_;
};

}  // namespace

Result<fs::path> find_executable(const std::string& name, const Environ& env, const fs::path& cwd) {
  const bool is_path = name.find('/') != std::string::npos;
  const auto search = env.contains("PATH") ? lookup(env, "PATH") : "/usr/local/bin:/usr/bin:/bin";
  for (const auto& folder : is_path ? Strings{""} : split(search, ':')) {
    auto file = cwd / folder / name;
    std::error_code ignored;
    if (fs::is_regular_file(file, ignored) && ::access(file.c_str(), X_OK) == 0) return file;
  }
  return Status(RAYENV_NOT_FOUND, "cannot run '" + name +
                                      "': " + (is_path ? "not an executable file" : "not on PATH"));
}

Result<pid_t> spawn(const ProcessSpec& spec, const Streams& streams) {
  RAYENV_ASSIGN(program, find_executable(spec.argv.front(), spec.env, spec.cwd));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (streams.in < 0) {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  } else {
    posix_spawn_file_actions_adddup2(&actions, streams.in, STDIN_FILENO);
  }
  posix_spawn_file_actions_adddup2(&actions, streams.out, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, streams.err, STDERR_FILENO);
#if __GLIBC_PREREQ(2, 34)
  // Libraries in this process open files without O_CLOEXEC.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
  if (!spec.cwd.empty()) posix_spawn_file_actions_addchdir_np(&actions, spec.cwd.c_str());

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  // sigfillset leaves out libc's two internal signals, which the child would then ignore.
  std::memset(&signals, 0xff, sizeof(signals));
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const auto entries = to_entries(spec.env);
  const int problem = posix_spawn(&pid, program.c_str(), &actions, &attributes,
                                  c_strings(spec.argv).data(), c_strings(entries).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  // posix_spawn does not accept the SCHED_IDLE policy, so it is set afterwards.
  const sched_param no_priority{};
  if (problem == 0 && spec.idle) ::sched_setscheduler(pid, SCHED_IDLE, &no_priority);
  if (problem == 0) return pid;
  return system_error(
      "cannot run " + program.string() + (spec.cwd.empty() ? "" : " in " + spec.cwd.string()),
      problem);
}

int kill_and_reap(pid_t pid) {
  ::kill(-pid, SIGKILL);
  ::kill(pid, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(pid, &status, 0));
  return status;
}

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return "exited with status " + std::to_string(WEXITSTATUS(status));
  return "died of signal " + std::to_string(WTERMSIG(status)) + " (" +
         ::strsignal(WTERMSIG(status)) + ")";
}

Status run_process(const ProcessSpec& spec, const std::stop_token& stop,
                   const std::function<void(std::string_view)>& on_line, std::string* captured) {
  if (spec.argv.empty()) return error("cannot run an empty command");
  RAYENV_ASSIGN(logged, make_pipe());
  RAYENV_ASSIGN(kept, make_pipe());
  const UniqueFd stopped(::eventfd(0, EFD_CLOEXEC));
  if (!stopped) return system_error("cannot make an eventfd");
  const ProcessSpec marked{spec.argv, with_owner(spec.env), spec.cwd, spec.idle};
  RAYENV_ASSIGN(pid, spawn(marked, {-1, (captured != nullptr ? kept : logged).write.get(),
                                    logged.write.get()}));
  logged.write.reset();
  kept.write.reset();
  const auto pidfd = open_pidfd(pid);
  if (!pidfd.ok()) {
    kill_and_reap(pid);
    return pidfd.status();
  }

  const std::stop_callback wake(stop, [&] { ::eventfd_write(stopped.get(), 1); });
  LineReader lines(on_line);
  std::string output;
  std::optional<Clock::time_point> kill_time;
  for (bool ended = false; !ended && output.size() <= kMostCaptured;) {
    std::array<pollfd, 4> events{{{pidfd->get(), POLLIN, 0},
                                  {kill_time ? -1 : stopped.get(), POLLIN, 0},
                                  {logged.read.get(), POLLIN, 0},
                                  {kept.read.get(), POLLIN, 0}}};
    ::poll(events.data(), events.size(), kill_time ? 50 : -1);
    if (events[1].revents != 0) {
      ::kill(-pid, SIGTERM);
      kill_time = Clock::now() + kTermGrace;
    }
    ended = events[0].revents != 0 || (kill_time && Clock::now() > *kill_time);
    lines.read(logged.read, false);
    drain(kept.read, output);
  }
  const int status = kill_and_reap(pid);
  lines.read(logged.read, true);
  drain(kept.read, output);

  const auto name = fs::path(spec.argv.front()).filename().string();
  if (kill_time) return {RAYENV_CANCELLED, name + " was cancelled"};
  if (output.size() > kMostCaptured) return error(name + " wrote more than 64MiB to stdout");
  if (WIFSIGNALED(status)) {
    return error(name + " was killed by signal " + std::to_string(WTERMSIG(status)) + lines.tail());
  }
  if (WEXITSTATUS(status) != 0) return error(name + " " + describe_end(status) + lines.tail());
  if (captured != nullptr) *captured = std::move(output);
  return {};
}

Result<UniqueFd> open_pidfd(pid_t pid) {
  UniqueFd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  if (!pidfd) return system_error("cannot watch process " + std::to_string(pid));
  return pidfd;
}

void send_signal(const UniqueFd& pidfd, int signal) {
  ::syscall(SYS_pidfd_send_signal, pidfd.get(), signal, nullptr, 0);
}

bool ends_within(const UniqueFd& pidfd, std::chrono::milliseconds time) {
  return readable_within(pidfd.get(), time);
}

bool readable_within(int fd, std::chrono::milliseconds time) {
  pollfd event{fd, POLLIN, 0};
  return ::poll(&event, 1, static_cast<int>(time.count())) > 0;
}

UniqueFd take_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return UniqueFd(::signalfd(-1, &signals, SFD_CLOEXEC));
}

}  // namespace rayenv::agent
