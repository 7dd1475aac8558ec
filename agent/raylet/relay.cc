#include "agent/raylet/relay.h"

#include <sys/socket.h>

#include <csignal>

#include "agent/base/process.h"
#include "agent/runner/protocol.h"

namespace rayenv::agent {
namespace {

template <class Route>
auto or_failure(const Route& route) -> decltype(route()) {
  try {
    return route();
  } catch (const std::exception& problem) {
    return RayletAnswer{500, problem.what()};
  }
}

}  // namespace

void RayletRelay::start() {
  thread_ = std::jthread([this] {
    while (true) {
      // A blocked recv() would also be woken whenever the supervisor has read something.
      while (!readable_within(supervisor_.socket().get(), kFrozenAfter)) {
        // The supervisor sends no pings, so a signal has stopped it. It cannot be replaced, and
        // every worker's start would hang once its socket was full.
        ::kill(::getppid(), SIGCONT);
      }
      auto words = receive_words(supervisor_.socket());
      if (!words.ok()) return;
      // This thread must never wait to send, since the supervisor may be waiting to send too.
      tasks_.post([this, batch = std::move(*words)]() mutable { answer_batch(std::move(batch)); });
    }
  });
  supervisor_.send({"serving"});
}

void RayletRelay::stop() {
  if (!thread_.joinable()) return;
  ::shutdown(supervisor_.socket().get(), SHUT_RD);
  thread_.join();
}

void RayletRelay::answer_batch(Strings words) {
  std::vector<Numbered> answers;
  for (size_t at = 0; at + kRequestWords <= words.size(); at += kRequestWords) {
    const auto& id = words[at];
    const auto deaths = number_in(words[at + 1]);
    HttpRequest request{words[at + 2], words[at + 3], words[at + 4], std::move(words[at + 5])};
    if (auto answer = deaths == 0 ? or_failure([&] { return routes_.handle_at_once(request); })
                                  : std::nullopt) {
      answers.push_back({id, std::move(*answer)});
      continue;
    }
    tasks_.post([this, id, deaths, request = std::move(request)] {
      Numbered one{id, or_failure([&] { return routes_.handle(request, deaths); })};
      send({&one, 1});
    });
  }
  if (!answers.empty()) send(answers);
}

void RayletRelay::send(std::span<Numbered> answers) {
  Strings words{"reply"};
  words.reserve(1 + answers.size() * kReplyWords);
  for (auto& [id, answer] : answers) {
    if (answer.body.size() > kLargestReply) {
      answer.status = 500;
      answer.body = "the reply is larger than the limit of 1GiB\n";
    }
    words.push_back(id);
    words.push_back(std::to_string(answer.status));
    words.push_back(std::move(answer.body));
    words.push_back(answer.gained ? without_setup_number(answer.gained->spec.id) : "");
    words.push_back(answer.lost ? without_setup_number(answer.lost->spec.id) : "");
  }
  supervisor_.send(std::move(words));
}

}  // namespace rayenv::agent
