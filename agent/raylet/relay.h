// Takes the raylet's requests from the supervisor, and answers them. Each that may take long gets a
// task of its own.
#pragma once

#include "agent/handover/supervisor_link.h"
#include "agent/raylet/routes.h"

namespace rayenv::agent {

class RayletRelay {
 public:
  RayletRelay(SupervisorLink& supervisor, const RayletRoutes& routes, Tasks& tasks)
      : supervisor_(supervisor), routes_(routes), tasks_(tasks) {}

  void start();
  // Takes no more requests. Open ones are still answered.
  void stop();

 private:
  void answer_batch(const std::string& frame);

  SupervisorLink& supervisor_;
  const RayletRoutes& routes_;
  Tasks& tasks_;
  std::jthread thread_;
};

}  // namespace rayenv::agent
