#include "agent/store/archive.h"

#include <sys/socket.h>

#include <mutex>
#include <rayenv/value.hpp>

#include "agent/base/installation.h"
#include "agent/base/orphans.h"
#include "agent/base/process.h"
#include "agent/ipc/socket.h"

namespace rayenv::agent {
namespace {

// A process that runs unpack.py, for one archive at a time.
class Unpacker {
 public:
  static Result<std::unique_ptr<Unpacker>> start(const std::string& python) {
    RAYENV_ASSIGN(sockets, make_socket_pair());
    const ProcessSpec spec{{python, "-I", "-S", installation_root() / "_fetch/unpack.py"},
                           with_owner(node_environ()),
                           {}};
    RAYENV_ASSIGN(pid, spawn(spec, {sockets.theirs.get(), STDERR_FILENO, STDERR_FILENO}));
    return std::make_unique<Unpacker>(pid, std::move(sockets.ours));
  }

  Unpacker(pid_t pid, UniqueFd socket) : pid_(pid), socket_(std::move(socket)) {}
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker() {
    if (pid_ != 0) kill_and_reap(pid_);
  }

  bool has_ended() const { return has_hung_up(socket_); }

  // Returns the script's JSON. After an error, this process cannot be used again.
  Result<std::string> unpack(const UnpackRequest& request) {
    const Strings words{fs::absolute(request.archive), fs::absolute(request.folder),
                        request.strip_top ? "strip" : "whole"};
    const std::stop_callback interrupt(request.stop, [&] { ::shutdown(socket_.get(), SHUT_RDWR); });
    const auto sent = send_frame(socket_, join(words, std::string(1, '\0')));
    auto answer = sent.ok() ? receive_frame(socket_, 1U << 20) : sent;
    if (request.stop.stop_requested()) return Status(RAYENV_CANCELLED, "unpacking was cancelled");
    if (answer.ok()) return answer;
    return error("the Python that unpacks archives " +
                 describe_end(kill_and_reap(std::exchange(pid_, 0))));
  }

 private:
  pid_t pid_;
  UniqueFd socket_;
};

// Starting Python takes longer than unpacking a usual project, so one idle unpacker is kept.
std::unique_ptr<Unpacker> exchange_idle_unpacker(std::unique_ptr<Unpacker> unpacker) {
  static std::mutex mutex;
  static std::unique_ptr<Unpacker> idle;
  const std::lock_guard lock(mutex);
  return std::exchange(idle, std::move(unpacker));
}

}  // namespace

Status unpack_archive(const UnpackRequest& request) {
  auto unpacker = exchange_idle_unpacker(nullptr);
  if (!unpacker || unpacker->has_ended()) {
    RAYENV_ASSIGN(started, Unpacker::start(request.python));
    unpacker = std::move(started);
  }
  RAYENV_ASSIGN(output, unpacker->unpack(request));
  exchange_idle_unpacker(std::move(unpacker));
  const auto json = Json::parse(output, nullptr, false);
  const Value answer(json, "the unpacker's answer");
  if (const auto cause = answer["error"].string(); cause.ok()) return error(*cause);
  RAYENV_ASSIGN(notice, answer["notice"].string());
  if (!notice.empty()) request.notify(notice);
  return {};
}

}  // namespace rayenv::agent
