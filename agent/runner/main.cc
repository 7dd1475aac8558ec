// rayenv-runner FILE
//
// Runs one plugin for the agent, so that a fault of the plugin's ends only this process.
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

// When this passes after the agent has let go, SIGALRM ends the process.
constexpr unsigned kShutdownSeconds = 10;

struct Served {
  std::atomic<bool> done = false;
  std::jthread thread;
};

Strings state(size_t own_threads) {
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
  return {std::to_string(heap.uordblks + heap.hblkhd), std::to_string(descriptors),
          std::to_string(threads - std::min(threads, own_threads)), std::to_string(children),
          surroundings};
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
  const auto request = receive_words(socket);
  Strings reply;
  if (request.ok() && request->front() == "state") {
    reply = state(own_threads);
  } else if (auto unpacked = request.ok() ? unpack_call(*request) : request.status();
             unpacked.ok()) {
    auto& [hook, call] = *unpacked;
    relay_host(call, socket);
    reply = {"done", std::to_string(run_hook(library, schemas, hook, call))};
  }
  done = true;  // Before the agent can take the call for over, and close the control socket.
  if (!reply.empty()) (void)send_words(socket, reply);
}

int run(const fs::path& file) {
  const UniqueFd control(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
  ::dup2(UniqueFd(::open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  std::signal(SIGPIPE, SIG_IGN);
  auto library = Library::load(file);
  if (!library.ok()) {
    (void)send_words(control, {"error", library.status().message()});
    return 1;
  }
  if (!send_words(control, pack_description((*library)->description())).ok()) return 1;

  // The agent refuses a plugin whose schemas are not valid.
  const auto schemas = parse_field_schemas((*library)->description().field_schemas).value_or({});
  std::list<Served> calls;
  const auto is_done = [](const Served& call) { return call.done.load(); };
  while (auto socket = receive_socket(control)) {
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
