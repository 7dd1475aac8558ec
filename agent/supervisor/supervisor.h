// The supervisor is the raylet's child process. It owns the port and the open requests, and
// replaces a host that dies or stops answering.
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
  UniqueFd socket;  // For the host's SupervisorLink.
  SavedState saved_state;
  CrashTracker* crash_tracker = nullptr;
  uint16_t port = 0;
};

// The supervisor has one thread and loads no plugin, so each host is simply a fork of it.
class Supervisor {
 public:
  // The host's main function. Runs in a new process, which exits when the function returns.
  using Host = std::function<Status(HostStart)>;

  // A host keeps `inherited_fds` open, and closes the supervisor's other descriptors.
  Supervisor(Host host, std::set<int> inherited_fds);

  // Returns when a host has stopped cleanly, or when no host can start.
  Status run(const HttpPort& port);

 private:
  struct OpenRequest {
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
  const std::set<int> inherited_fds_;
  HttpServer http_;
  uint16_t port_ = 0;
  CrashTracker crash_tracker_;
  SavedState saved_state_;
  std::map<uint64_t, OpenRequest> open_;
  uint64_t last_id_ = 0;
  uint64_t last_sent_ = 0;  // The id of the last request sent to the current host.
  bool stopping_ = false;
  Status outcome_;
  UniqueFd timer_;
  bool is_ping_open_ = false;

  // The next six members describe the current host.
  pid_t pid_ = 0;
  UniqueFd pidfd_;
  UniqueFd socket_;
  bool serving_ = false;
  // How long the host has not answered. Counted in timer ticks, to leave out any time during which
  // the whole node was suspended.
  std::chrono::seconds silence_ = {};
  std::string kill_reason_;  // Empty unless the supervisor has killed the host.
  int failed_starts_ = 0;    // Counts consecutive failures.
};

}  // namespace rayenv::agent
