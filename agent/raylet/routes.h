// The three HTTP routes of Ray's runtime-env agent, and one for `rayenv status --cluster`.
#pragma once

#include "agent/env/env_manager.h"
#include "agent/http/server.h"
#include "agent/ray/submitted_jobs.h"
#include "agent/raylet/mixed_cluster.h"
#include "agent/raylet/open_setups.h"
#include "agent/server/status.h"
#include "agent/workers/start_failures.h"

namespace rayenv::agent {

struct RayletAnswer {
  unsigned status = 200;
  std::string body = {};
  // The env whose references changed. It must not end before the supervisor knows of that.
  EnvRef gained = {};
  EnvRef lost = {};
};

class RayletRoutes {
 public:
  RayletRoutes(const NodeStatus& status, OpenSetups& open, StartFailures& failures,
               SubmittedJobs& submitted_jobs, MixedCluster& mixed_cluster, Credentials credentials,
               std::string node_address, std::string python);

  // Blocks for as long as a setup takes. `deaths`: how many hosts ended while the request was open.
  RayletAnswer handle(const HttpRequest& request, int64_t deaths) const;
  // The same answer, if it needs no setup, file or call to GCS. Otherwise nothing has changed.
  std::optional<RayletAnswer> handle_at_once(const HttpRequest& request) const;

 private:
  RayletAnswer create(const std::string& body) const;
  std::optional<RayletAnswer> create_at_once(const std::string& body) const;
  RayletAnswer release(const std::string& body) const;
  std::optional<RayletAnswer> release_at_once(const std::string& body) const;
  RayletAnswer list(const std::string& body) const;
  RayletAnswer report(const std::string& /*body*/) const { return {200, status_.json()}; }

  const NodeStatus& status_;
  EnvManager& envs_ = status_.envs;
  OpenSetups& open_;
  StartFailures& failures_;
  SubmittedJobs& submitted_jobs_;
  MixedCluster& mixed_cluster_;
  const Credentials credentials_;
  const std::string node_address_;
  const std::string python_;
};

}  // namespace rayenv::agent
