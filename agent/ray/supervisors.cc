#include "agent/ray/supervisors.h"

#include "agent/base/log.h"

namespace rayenv::agent {

constexpr size_t kMostRemembered = 4096;

bool Supervisors::is_one(const std::string& job_id, std::string_view serialized_env) {
  if (serialized_env.find(R"("RAY_worker_niceness")") == std::string_view::npos) return false;
  {
    const std::lock_guard lock(mutex_);
    if (is_dashboards_.contains(job_id)) return is_dashboards_[job_id];
  }
  const auto name = gcs_.namespace_of(job_id);
  if (!name.ok()) {
    log(Level::kWarning,
        "cannot tell whether job " + job_id + " submits others: " + name.status().message());
    return true;  // That way no job is given what another has written.
  }
  if (name->empty()) return false;  // Its eager install, which comes before any actor.
  const std::lock_guard lock(mutex_);
  if (is_dashboards_.size() >= kMostRemembered) is_dashboards_.clear();
  return is_dashboards_[job_id] = *name == "_ray_internal_dashboard";
}

}  // namespace rayenv::agent
