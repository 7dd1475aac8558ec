// rayenv-runner FILE
//
// Runs one plugin for the agent, so that a crash in the plugin ends only this process.
#include <malloc.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <list>
#include <thread>

#include "agent/loader/abi_text.h"
#include "agent/loader/schema.h"
#include "agent/runner/relay.h"

namespace rayenv::agent {
namespace {

// SIGALRM ends the process this long after the agent has closed the control socket.
constexpr unsigned kShutdownSeconds = 10;

struct CallThread {
  std::atomic<bool> done = false;
  std::jthread thread;
};

RunnerState state(size_t own_threads) {
  std::error_code ignored;
  size_t threads = 0;
  size_t children = 0;
  for (const auto& task : fs::directory_iterator("/proc/self/task", ignored)) {
    ++threads;
    children += split(read_file(task.path() / "children").value_or(""), ' ').size();
  }
  std::string surroundings = fs::current_path(ignored);
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    surroundings += *entry;
  for (int number = 1; number < SIGRTMIN; ++number) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    surroundings += action.sa_handler == SIG_DFL ? '-' : '+';
  }
#if __GLIBC_PREREQ(2, 33)
  const auto heap = ::mallinfo2();
#else
  const auto heap = ::mallinfo();
#endif
  const auto descriptors = std::distance(fs::directory_iterator("/proc/self/fd", ignored), {});
  return {static_cast<int64_t>(heap.uordblks + heap.hblkhd), descriptors,
          static_cast<int64_t>(threads - std::min(threads, own_threads)),
          static_cast<int64_t>(children), surroundings};
}

rayenv_code run_hook(Library& library, const FieldSchemas& schemas, Hook hook,
                     const rayenv_call& call) {
  const auto checked = hook == Hook::kValidate ? check_spec(schemas, copy(call.spec)) : Status();
  if (checked.ok()) return library.call(hook, &call);
  call.host->set_error(&call, view(checked.message()));
  return checked.code();
}

void serve(Library& library, const FieldSchemas& schemas, UniqueFd socket, size_t own_threads,
           std::atomic<bool>& done) {
  auto request = receive_json(socket, kLargestRunnerMessage);
  std::optional<Json> reply;
  if (request.ok() && has_type<StateRequest>(*request)) {
    reply = to_message(state(own_threads));
  } else if (const auto message =
                 request.ok() ? parse_message<HookCall>(std::move(*request)) : request.status();
             message.ok()) {
    auto call = message->to_abi();
    HostRequestHandler ask_agent = [&](const HostRequest& asked) -> Result<HostReply> {
      RAYENV_TRY(send_message(socket, asked));
      return receive_message<HostReply>(socket, kLargestRunnerMessage);
    };
    relay_host(call, ask_agent);
    reply = to_message(HookResult{run_hook(library, schemas, message->hook, call)});
  }
  // Set before the reply, after which the agent may close the control socket.
  done = true;
  if (reply) (void)send_json(socket, std::move(*reply));
}

int run(const fs::path& file) {
  const UniqueFd control(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
  ::dup2(UniqueFd(::open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  std::signal(SIGPIPE, SIG_IGN);
  auto library = Library::load(file);
  if (!library.ok()) {
    (void)send_message(control, ErrorMessage{library.status().message()});
    return 1;
  }
  if (!send_message(control, Greeting{(*library)->description()}).ok()) return 1;

  // The agent refuses a plugin whose schemas are not valid.
  const auto schemas = parse_field_schemas((*library)->description().field_schemas).value_or({});
  std::list<CallThread> calls;
  const auto is_done = [](const CallThread& call) { return call.done.load(); };
  while (auto socket = receive_descriptor(control)) {
    calls.remove_if(is_done);
    auto& call = calls.emplace_back();
    call.thread = std::jthread(serve, std::ref(**library), std::cref(schemas), std::move(*socket),
                               calls.size() + 1, std::ref(call.done));
  }
  ::alarm(kShutdownSeconds);
  calls.clear();
  return 0;
}

}  // namespace
}  // namespace rayenv::agent

int main(int argc, char** argv) {
  if (argc == 2) return rayenv::agent::run(argv[1]);
  std::fputs("rayenv-runner: the agent runs this for a plugin; it is not for use by hand\n",
             stderr);
  return 2;
}
