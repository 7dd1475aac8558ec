#include "agent/ray/submitted_jobs.h"

#include "agent/base/log.h"
#include "agent/base/tasks.h"

namespace rayenv::agent {

constexpr size_t kMostRemembered = 4096;
constexpr auto kRegistrationTimeout = std::chrono::seconds(5);
constexpr std::string_view kJobSupervisorMarker = R"("RAY_worker_niceness")";

Result<Job> await_job(Gcs& gcs, const std::string& job_id) {
  RAYENV_TRY(raw_id(job_id, kJobDigits).status());
  const auto deadline = Clock::now() + kRegistrationTimeout;
  auto job = gcs.find_job(job_id);
  while (job.status().code() == RAYENV_NOT_FOUND && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    job = gcs.find_job(job_id);
  }
  return job;
}

bool SubmittedJobs::may_be_job_supervisor(const std::string& job_id,
                                          std::string_view serialized_env) {
  if (serialized_env.find(kJobSupervisorMarker) == std::string_view::npos) return false;
  const std::lock_guard lock(mutex_);
  const auto known = is_dashboard_job_.find(job_id);
  return known == is_dashboard_job_.end() || known->second;
}

bool SubmittedJobs::is_job_supervisor(const std::string& job_id, std::string_view serialized_env) {
  if (!may_be_job_supervisor(job_id, serialized_env)) return false;
  std::unique_lock lock(mutex_);
  if (is_dashboard_job_.contains(job_id)) return true;
  lock.unlock();
  const auto job = await_job(gcs_, job_id);
  if (!job.ok()) {
    log(Level::kWarning,
        "cannot look up job " + job_id +
            ", so its env is treated as a job supervisor's: " + job.status().message());
    return true;
  }
  lock.lock();
  if (is_dashboard_job_.size() >= kMostRemembered) is_dashboard_job_.clear();
  return is_dashboard_job_[job_id] = job->ray_namespace == kDashboardNamespace;
}

}  // namespace rayenv::agent
