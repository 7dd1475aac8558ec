#include "agent/ray/supervisors.h"

#include "agent/base/log.h"
#include "agent/base/process_table.h"
#include "agent/base/tasks.h"

namespace rayenv::agent {

constexpr size_t kMostRemembered = 4096;
constexpr auto kRegistrationPatience = std::chrono::seconds(5);
constexpr std::string_view kSupervisorMark = R"("RAY_worker_niceness")";

bool Supervisors::is_one(const std::string& job_id, std::string_view serialized_env) {
  if (serialized_env.find(kSupervisorMark) == std::string_view::npos) return false;
  const auto job = look_up(job_id);
  return !job.ok() || job->is_dashboards;  // In doubt, nobody is given what another has written.
}

std::string Supervisors::tenant_of(const std::string& job_id, bool may_have_one) {
  {
    const std::lock_guard lock(mutex_);
    if (!may_have_one && !jobs_.contains(job_id)) return job_id;
  }
  const auto job = look_up(job_id);
  return job.ok() && !job->tenant.empty() ? job->tenant : job_id;
}

std::optional<std::string> Supervisors::known_tenant(const std::string& job_id,
                                                     std::string_view serialized_env,
                                                     bool may_have_one) {
  const bool is_marked = serialized_env.find(kSupervisorMark) != std::string_view::npos;
  const std::lock_guard lock(mutex_);
  const auto job = jobs_.find(job_id);
  if (job == jobs_.end()) return is_marked || may_have_one ? std::nullopt : std::optional(job_id);
  if (is_marked && job->second.is_dashboards) return {};
  return job->second.tenant.empty() ? job_id : job->second.tenant;
}

Result<Supervisors::Known> Supervisors::look_up(const std::string& job_id) {
  {
    const std::lock_guard lock(mutex_);
    if (jobs_.contains(job_id)) return jobs_[job_id];
  }
  // A job's eager install begins a moment before GCS hears of the job.
  const auto deadline = Clock::now() + kRegistrationPatience;
  auto job = gcs_.find_job(job_id);
  while (job.status().code() == RAYENV_NOT_FOUND && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    job = gcs_.find_job(job_id);
  }
  if (!job.ok()) {
    log(Level::kWarning, "cannot tell how job " + job_id + " began: " + job.status().message());
    return job.status();
  }
  Known known{job->ray_namespace == "_ray_internal_dashboard", ""};
  if (job->driver_node == node_id_) {
    const auto driver = Process::read(static_cast<pid_t>(job->driver_pid));
    if (driver) known.tenant = lookup(driver->variables(), kTenantVariable);
  }
  const std::lock_guard lock(mutex_);
  if (jobs_.size() >= kMostRemembered) jobs_.clear();
  return jobs_[job_id] = known;
}

}  // namespace rayenv::agent
