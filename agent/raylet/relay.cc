#include "agent/raylet/relay.h"

#include <sys/socket.h>

#include <csignal>

#include "agent/base/process.h"
#include "agent/ipc/socket.h"
#include "proto/supervisor.pb.h"

namespace rayenv::agent {
namespace {

struct RelayedRequest {
  uint64_t id;
  int deaths;
  HttpRequest http;
};

// The replies that go to the supervisor in one message.
class ReplyBatch {
 public:
  // Returns false, and adds no reply, if the request would have to wait and `may_wait` is false.
  bool answer(const RayletRoutes& routes, const RelayedRequest& request, bool may_wait) {
    std::optional<RayletAnswer> answer;
    try {
      answer = routes.handle(request.http, request.deaths, may_wait);
    } catch (const std::exception& problem) {
      answer = RayletAnswer{500, problem.what()};
    }
    if (!answer) return false;
    if (answer->body.size() > kLargestReply) {
      answer->status = 500;
      answer->body = "the reply is larger than the limit of 1GiB\n";
    }
    auto& reply = *message_.mutable_replies()->add_replies();
    reply.set_id(request.id);
    reply.set_status(answer->status);
    reply.set_body(std::move(answer->body));
    if (answer->gained) reply.set_gained_env_id(without_setup_number(answer->gained->spec.id));
    if (answer->lost) reply.set_lost_env_id(without_setup_number(answer->lost->spec.id));
    answers_.push_back(std::move(*answer));
    return true;
  }

  void send_to(SupervisorLink& supervisor) const {
    if (message_.has_replies()) supervisor.send(message_);
  }

 private:
  handover::FromHost message_;
  std::vector<RayletAnswer> answers_;  // Holds the envs until the message has been sent.
};

}  // namespace

void RayletRelay::start() {
  thread_ = std::jthread([this] {
    while (true) {
      // A blocked recv() would also be woken whenever the supervisor has read something.
      while (!readable_within(supervisor_.socket().get(), kFrozenAfter)) {
        // The pings have ceased, so a signal has stopped the supervisor. The supervisor cannot be
        // replaced, and every worker's start would hang once its socket was full.
        ::kill(::getppid(), SIGCONT);
      }
      auto frame = receive_frame(supervisor_.socket(), UINT32_MAX);
      if (!frame.ok()) return;
      // This thread must never wait to send, since the supervisor may be waiting to send too.
      tasks_.post([this, batch = std::move(*frame)] { answer_batch(batch); });
    }
  });
  handover::FromHost message;
  message.set_serving(true);
  supervisor_.send(message);
}

void RayletRelay::stop() {
  if (!thread_.joinable()) return;
  ::shutdown(supervisor_.socket().get(), SHUT_RD);
  thread_.join();
}

void RayletRelay::answer_batch(const std::string& frame) {
  handover::Requests batch;
  batch.ParseFromString(frame);
  ReplyBatch replies;
  for (auto& sent : *batch.mutable_requests()) {
    RelayedRequest request{
        sent.id(),
        sent.deaths(),
        {sent.method(), sent.path(), sent.authorization(), std::move(*sent.mutable_body())}};
    if (replies.answer(routes_, request, /*may_wait=*/false)) continue;
    tasks_.post([this, request = std::move(request)] {
      ReplyBatch reply;
      reply.answer(routes_, request, /*may_wait=*/true);
      reply.send_to(supervisor_);
    });
  }
  replies.send_to(supervisor_);
}

}  // namespace rayenv::agent
