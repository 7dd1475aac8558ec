// The service of proto/rayenv.proto.
#pragma once

#include "agent/server/status.h"
#include "agent/start/worker_starter.h"

namespace rayenv::agent {

class GrpcServer {
 public:
  // `python` is the node's interpreter.
  GrpcServer(const NodeStatus& status, WorkerStarter& starter, std::string python);
  ~GrpcServer();

  Status start(UniqueFd listener);
  // Waits for the calls in progress.
  void stop();

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace rayenv::agent
