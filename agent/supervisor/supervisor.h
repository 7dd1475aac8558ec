// The raylet's child. It owns the port and the open requests, and replaces a host that dies or
// stops answering.
#pragma once

#include <set>

#include "agent/handover/crash_tracker.h"
#include "agent/handover/supervisor_link.h"
#include "agent/http/server.h"

namespace rayenv::handover {
class Reply;
}

namespace rayenv::agent {

// What a host gets from the supervisor.
struct HostStart {
  UniqueFd socket;  // For a Keeper.
  SavedState saved_state;
  CrashTracker* crash_tracker = nullptr;
  uint16_t port = 0;
};

// It has one thread and loads no plugin, so each host is simply a fork of it.
class Supervisor {
 public:
  // Runs in a new process, and returns when that should end.
  using Host = std::function<Status(HostStart)>;

  // A host keeps the descriptors in `passed_on`, and no others of this process's.
  Supervisor(Host host, std::set<int> passed_on);

  // Returns when a host has stopped in good order, or none can start.
  Status run(const HttpPort& port);

 private:
  struct Open {
    HttpRequest request;
    HttpServer::Respond respond;
    int deaths = 0;
  };

  void submit(HttpRequest request, HttpServer::Respond respond);
  void send_unsent();
  Status start_timer();
  void check_host();
  void kill_host(std::string reason);
  Status start_host();
  [[noreturn]] void become_host(UniqueFd socket);
  bool receive();
  void deliver(handover::Reply& reply);
  void on_host_end();
  void end(Status outcome);

  const Host host_;
  const std::set<int> passed_on_;
  HttpServer http_;
  uint16_t port_ = 0;
  CrashTracker crash_tracker_;
  SavedState saved_state_;
  std::map<uint64_t, Open> open_;
  uint64_t last_id_ = 0;
  uint64_t last_sent_ = 0;  // To the current host.
  bool stopping_ = false;
  Status outcome_;
  UniqueFd timer_;
  bool is_ping_open_ = false;

  pid_t pid_ = 0;  // These six are the current host's.
  UniqueFd pidfd_;
  UniqueFd socket_;
  bool serving_ = false;
  // Counted in ticks of the timer, so that a time in which the whole node was suspended is left
  // out.
  std::chrono::seconds silence_ = {};
  std::string kill_reason_;  // Empty unless the supervisor has killed it.
  int failed_starts_ = 0;    // In a row.
};

}  // namespace rayenv::agent
