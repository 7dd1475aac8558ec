// The three HTTP routes of Ray's runtime-env agent.
#pragma once

#include "agent/env/env_manager.h"
#include "agent/ray/supervisors.h"
#include "agent/server/http_server.h"
#include "agent/workers/start_failures.h"

namespace rayenv::agent {

class RayletRoutes {
 public:
  RayletRoutes(EnvManager& envs, StartFailures& failures, Supervisors& supervisors,
               Credentials credentials, std::string node_address, std::string python);

  // Blocks for as long as a setup takes.
  HttpResponse handle(const HttpRequest& request) const;

 private:
  HttpResponse create(const std::string& body) const;
  HttpResponse release(const std::string& body) const;
  HttpResponse list(const std::string& body) const;

  EnvManager& envs_;
  StartFailures& failures_;
  Supervisors& supervisors_;
  const Credentials credentials_;
  const std::string node_address_;
  const std::string python_;
};

}  // namespace rayenv::agent
