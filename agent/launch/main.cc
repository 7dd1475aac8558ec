// rayenv-launch SOCKET ENTRY_SCRIPT PYTHON setup_worker.py ARG...
//
// The launcher is put in front of the raylet's worker command. It waits until the agent has run the
// per-worker hooks on this process. It then execs the worker, or exits if the agent has forked the
// worker from a template.
//
// rayenv-launch --reap replaces a template that has ended, and reaps that template's workers.
//
// rayenv-launch --interpose LIBRARY COMMAND... execs a template's command, with LIBRARY first in
// LD_PRELOAD.
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>

#include "agent/base/c_strings.h"
#include "agent/launch/messages.h"
#include "agent/launch/worker_command.h"

namespace rayenv::agent {
namespace {

void print_error(const Status& status) {
  std::fprintf(stderr, "rayenv-launch: %s\n", status.message().c_str());
}

// Sends a request and returns the reply. Retries if the host dies, since the supervisor keeps the
// socket listening while it replaces the host.
Result<Json> ask(const fs::path& socket_path, Json request) {
  constexpr int kMostTries = 10;
  for (int tries = 1;; ++tries) {
    RAYENV_ASSIGN(socket, connect_to(socket_path));
    const auto sent = send_json(socket, request);
    auto reply = sent.ok() ? receive_json(socket) : Result<Json>(sent);
    if (reply.ok() || tries == kMostTries) return reply;
    if (has_type<StartRequest>(request)) request["is_retry"] = true;
  }
}

// Returns only on failure.
Status become_worker(const StartReply& command) {
  const auto& cwd = command.cwd;
  if (command.argv.empty()) return error("the agent sent no command");
  if (!cwd.empty() && ::chdir(cwd.c_str()) != 0) return system_error("cannot enter " + cwd);
  auto variables = c_strings(command.env);
  // execvp must search the worker's PATH.
  char** const inherited = std::exchange(environ, variables.data());
  ::execvp(command.argv[0].c_str(), c_strings(command.argv).data());
  auto status = system_error("cannot run " + command.argv[0]);
  environ = inherited;
  return status;
}

// Returns only on failure. _worker/interposer.py takes the library out of LD_PRELOAD again.
Status run_with_library(std::string library, char** command) {
  // LD_PRELOAD has no way to quote these characters.
  if (library.find_first_of(": $") != std::string::npos) {
    const int descriptor = ::open(library.c_str(), O_RDONLY);
    if (descriptor < 0) return system_error("cannot open " + library);
    library = "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(descriptor);
  }
  if (const char* others = std::getenv("LD_PRELOAD")) library += std::string(":") + others;
  ::setenv("LD_PRELOAD", library.c_str(), 1);
  ::execvp(command[0], command);
  return system_error(std::string("cannot run ") + command[0]);
}

// With no agent to start a stand-in, this process has to fail the lease itself. If it only exited,
// the raylet would wait out its time-out and try again.
Status refuse(const WorkerCommand& command, const Strings& entry, const Status& cause) {
  if (command.language != "python") return error("this worker cannot start without the agent");
  ::setenv(kRefusalVariable, cause.message().c_str(), 1);
  auto argv = command.args_through(entry);
  argv.insert(argv.begin(), command.python);
  ::execvp(argv[0].c_str(), c_strings(argv).data());
  return system_error("cannot run " + argv[0]);
}

Status launch(const Strings& args) {
  if (args.size() < 3) return error("Ray runs this for each worker; it is not for use by hand");
  const auto& socket = args[0];
  StartRequest request{{args.begin() + 2, args.end()}, {}};
  for (char** entry = environ; *entry != nullptr; ++entry) request.env.emplace_back(*entry);
  RAYENV_ASSIGN(command, WorkerCommand::parse(request.argv));

  auto reply = ask(socket, to_message(request));
  if (!reply.ok()) {
    const auto cause = reply.status().context("the rayenv agent did not answer");
    print_error(cause);
    return refuse(command, {args[1], socket, "job"}, cause);
  }
  // If this process exits after this point, the agent sees the exit and tells the driver.
  RAYENV_ASSIGN(start, parse_message<StartReply>(std::move(*reply)));
  if (start.was_forked) return {};
  auto status = become_worker(start);
  (void)ask(socket, to_message(StartFailed{command.worker_id, status.message()}));
  return status;
}

}  // namespace
}  // namespace rayenv::agent

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--reap") {
    while (::wait(nullptr) > 0 || errno == EINTR) {
    }
    return 0;
  }
  const auto status = argc > 3 && std::string_view(argv[1]) == "--interpose"
                          ? rayenv::agent::run_with_library(argv[2], argv + 3)
                          : rayenv::agent::launch({argv + 1, argv + argc});
  if (!status.ok()) rayenv::agent::print_error(status);
  return status.ok() ? 0 : 1;
}
