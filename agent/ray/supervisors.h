// Finds which workers will start a submitted job's driver, and which jobs they have started.
#pragma once

#include <map>
#include <mutex>

#include "agent/ray/gcs.h"

namespace rayenv::agent {

// What starts a driver has this variable, which names its tenant in the store.
inline constexpr const char* kTenantVariable = "RAYENV_TENANT";

class Supervisors {
 public:
  Supervisors(Gcs& gcs, std::string node_id) : gcs_(gcs), node_id_(std::move(node_id)) {}

  // Ray marks a supervisor's env with a variable, which the job's own workers may inherit. But the
  // actor belongs to a job of the dashboard's (job_manager.py and job_supervisor.py, 2.54
  // and 2.61).
  bool is_one(const std::string& job_id, std::string_view serialized_env);

  // The tenant that the job's driver has inherited on this node, or else the job's id. GCS is
  // asked only if `may_have_one`.
  std::string tenant_of(const std::string& job_id, bool may_have_one);
  // The same, if it is known without GCS, and that the env is no supervisor's.
  std::optional<std::string> known_tenant(const std::string& job_id,
                                          std::string_view serialized_env, bool may_have_one);

 private:
  struct Known {
    bool is_dashboards = false;
    std::string tenant;
  };

  Result<Known> look_up(const std::string& job_id);

  Gcs& gcs_;
  const std::string node_id_;
  std::mutex mutex_;  // Guards jobs_.
  std::map<std::string, Known> jobs_;
};

}  // namespace rayenv::agent
