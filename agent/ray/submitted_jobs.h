// Recognizes a job supervisor: the actor that runs the entrypoint of a job from `ray job submit`.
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

  // Returns whether the env is a job supervisor's, and true if in doubt. Ray marks such an env with
  // a variable, but the submitted job's own workers may inherit the variable. The difference is
  // that the actor belongs to a job of Ray's dashboard. See job_manager.py and job_supervisor.py in
  // Ray 2.54 and 2.61.
  bool is_job_supervisor(const std::string& job_id, std::string_view serialized_env);
  // Returns false only if it is known without a call to GCS that the env is not a job supervisor's.
  bool may_be_job_supervisor(const std::string& job_id, std::string_view serialized_env);

 private:
  Gcs& gcs_;
  std::mutex mutex_;                              // Guards is_dashboard_job_.
  std::map<std::string, bool> is_dashboard_job_;  // By job id.
};

}  // namespace rayenv::agent
