// Recognizes the supervisor of a job from `ray job submit`: the actor that runs its entrypoint.
#pragma once

#include <map>
#include <mutex>

#include "agent/ray/gcs.h"

namespace rayenv::agent {

inline constexpr std::string_view kDashboardNamespace = "_ray_internal_dashboard";

// Looks a job up in GCS. A job's eager install begins a moment before GCS hears of the job, so this
// waits a few seconds for a job that GCS does not know.
Result<Job> await_job(Gcs& gcs, const std::string& job_id);

class SubmittedJobs {
 public:
  explicit SubmittedJobs(Gcs& gcs) : gcs_(gcs) {}

  // Ray marks a supervisor's env with a variable, which the job's own workers may inherit. But the
  // actor belongs to a job of the dashboard's (job_manager.py and job_supervisor.py, 2.54
  // and 2.61). True in any doubt.
  bool is_job_supervisor(const std::string& job_id, std::string_view serialized_env);
  // False only if it is known, with no call to GCS, that the env is not a supervisor's.
  bool may_be_job_supervisor(const std::string& job_id, std::string_view serialized_env);

 private:
  Gcs& gcs_;
  std::mutex mutex_;                           // Guards is_dashboards_.
  std::map<std::string, bool> is_dashboards_;  // By job id.
};

}  // namespace rayenv::agent
