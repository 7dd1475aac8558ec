// The agent's end of the launch socket. agent/launch/messages.h has the messages.
#pragma once

#include "agent/ipc/unix_listener.h"
#include "agent/start/worker_starter.h"

namespace rayenv::agent {

class LaunchServer {
 public:
  // The components to which the server dispatches messages.
  struct Parts {
    WorkerStarter& starter;
    StartMonitor& monitor;
    StartFailures& failures;
    WorkerRegistry& workers;
    Templates& templates;
    Preloads& preloads;
    Notifier notifier;
  };

  LaunchServer(Parts parts, Tasks& tasks) : parts_(std::move(parts)), tasks_(tasks) {}

  void start(UniqueFd listener);
  void stop() { listener_.close(); }

 private:
  Status serve(UniqueFd& connection, pid_t peer) const;
  Result<StartReply> start_worker(const StartRequest& request, pid_t launcher_pid) const;
  Result<Acknowledgement> take_report(const LeaseReport& report) const;

  const Parts parts_;
  Tasks& tasks_;
  UnixListener listener_;
};

}  // namespace rayenv::agent
