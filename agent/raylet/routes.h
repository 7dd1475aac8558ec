// The three HTTP routes of Ray's runtime-env agent, and one for `rayenv status --cluster`.
#pragma once

#include "agent/http/server.h"
#include "agent/ray/submitted_jobs.h"
#include "agent/raylet/mixed_cluster.h"
#include "agent/raylet/open_setups.h"
#include "agent/server/status.h"
#include "agent/workers/start_failures.h"

namespace ray::rpc {
class GetOrCreateRuntimeEnvRequest;
}

namespace rayenv::agent {

struct RayletAnswer {
  unsigned status = 200;
  std::string body = {};
  // The env that gained or lost a reference. The env must stay alive until the supervisor is told.
  EnvRef gained = {};
  EnvRef lost = {};
};

class RayletRoutes {
 public:
  RayletRoutes(const NodeStatus& status, OpenSetups& open, StartFailures& failures,
               SubmittedJobs& submitted_jobs, MixedCluster& mixed_cluster, Credentials credentials,
               std::string node_address, std::string python);

  // `deaths` is how many hosts have died while the request was open. With `may_wait`, this blocks
  // for as long as a setup takes. Without `may_wait`, a request that needs a setup, a file or a
  // call to GCS returns nullopt and changes nothing.
  std::optional<RayletAnswer> handle(const HttpRequest& request, int deaths, bool may_wait) const;

 private:
  std::optional<RayletAnswer> create(const std::string& body, bool may_wait) const;
  std::optional<RayletAnswer> release(const std::string& body, bool may_wait) const;
  RayletAnswer list(const std::string& body) const;
  // Returns the env if the job has had it before and no waiting is needed, or else null.
  EnvRef find_ready_env(const ray::rpc::GetOrCreateRuntimeEnvRequest& request,
                        const EnvSpec& spec) const;
  Result<EnvRef> set_up_env(const ray::rpc::GetOrCreateRuntimeEnvRequest& request,
                            const EnvSpec& spec, std::stop_token stop) const;
  RayletAnswer serve_client_server(const std::string& job_id, const EnvRef& env) const;

  const NodeStatus& status_;
  EnvManager& envs_ = status_.envs;
  EnvReferences& references_ = status_.references;
  OpenSetups& open_;
  StartFailures& failures_;
  SubmittedJobs& submitted_jobs_;
  MixedCluster& mixed_cluster_;
  const Credentials credentials_;
  const std::string node_address_;
  const std::string python_;
};

}  // namespace rayenv::agent
