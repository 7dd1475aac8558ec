// Receives the raylet's requests from the supervisor, and answers them. Each request that may take
// long runs as a separate task.
#pragma once

#include "agent/handover/supervisor_link.h"
#include "agent/raylet/routes.h"

namespace rayenv::agent {

class RayletRelay {
 public:
  RayletRelay(SupervisorLink& supervisor, const RayletRoutes& routes, Tasks& tasks)
      : supervisor_(supervisor), routes_(routes), tasks_(tasks) {}

  void start();
  // Stops receiving requests. Open requests are still answered.
  void stop();

 private:
  void answer_batch(const std::string& frame);

  SupervisorLink& supervisor_;
  const RayletRoutes& routes_;
  Tasks& tasks_;
  std::jthread thread_;
};

}  // namespace rayenv::agent
