#include "agent/server/raylet_relay.h"

#include <sys/socket.h>

#include "agent/runner/protocol.h"

namespace rayenv::agent {

void RayletRelay::start() {
  thread_ = std::jthread([this] {
    for (auto words = receive_words(keeper_.socket()); words.ok();
         words = receive_words(keeper_.socket())) {
      tasks_.post([this, request = std::move(*words)]() mutable { answer(std::move(request)); });
    }
  });
  keeper_.send({"serving"});
}

void RayletRelay::stop() {
  if (!thread_.joinable()) return;
  ::shutdown(keeper_.socket().get(), SHUT_RD);
  thread_.join();
}

void RayletRelay::answer(Strings words) {
  RayletAnswer answer;
  try {
    answer = routes_.handle({words.at(2), words.at(3), words.at(4), std::move(words.at(5))},
                            number_in(words[1]));
  } catch (const std::exception& problem) {
    answer = {500, problem.what()};
  }
  keeper_.send({"reply", words[0], std::to_string(answer.status), std::move(answer.body),
                answer.gained ? answer.gained->spec.id : "",
                answer.lost ? answer.lost->spec.id : ""});
}

}  // namespace rayenv::agent
