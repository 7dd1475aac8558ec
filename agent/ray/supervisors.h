// Tells the actor that will run a submitted job's entrypoint from other workers.
#pragma once

#include <map>
#include <mutex>

#include "agent/ray/gcs.h"

namespace rayenv::agent {

// Ray marks that actor's env with a variable, which the job's own workers may inherit. But the
// actor belongs to a job of the dashboard's (job_manager.py and job_supervisor.py, 2.54 and 2.61).
class Supervisors {
 public:
  explicit Supervisors(Gcs& gcs) : gcs_(gcs) {}

  bool is_one(const std::string& job_id, std::string_view serialized_env);

 private:
  Gcs& gcs_;
  std::mutex mutex_;  // Guards is_dashboards_.
  std::map<std::string, bool> is_dashboards_;
};

}  // namespace rayenv::agent
