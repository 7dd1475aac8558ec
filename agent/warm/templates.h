// The node's templates. templates.cc finds or starts the template for each worker, and
// template_bounds.cc decides when a template ends.
#pragma once

#include "agent/base/watcher.h"
#include "agent/launch/messages.h"
#include "agent/ray/gcs.h"
#include "agent/warm/node_memory.h"
#include "agent/warm/preload_notices.h"
#include "agent/warm/template.h"

namespace rayenv::agent {

// A template holds no reference to an env, and outlives its first job.
class Templates {
 public:
  struct Parts {
    Tasks& tasks;
    Watcher& watcher;
    Gcs& gcs;
    const WorkerRegistry& workers;
    PreloadNotices& notices;
  };

  Templates(WarmSettings settings, TemplateSetup setup, Parts parts);

  const WarmSettings& settings() const { return settings_; }
  uint64_t max_memory_bytes() const { return max_memory_bytes_; }

  // Returns a fork, and first starts a template if none fits. After an error, use a plain start.
  // RAYENV_CANCELLED means that the launcher has ended while preloads were loading.
  Result<Fork> take(const ForkSpec& fork_spec, const UniqueFd& launcher_pidfd);
  // Like take(), but leaves the fork as the template's spare.
  Status load(const ForkSpec& fork_spec);
  bool is_ready(const ForkSpec& fork_spec);
  // If the template for `fork_spec` is unfit, returns the preload that is to blame, or "".
  std::optional<std::string> blame(const ForkSpec& fork_spec);
  // Ends the template for `fork_spec`, if there is one.
  void discard(const ForkSpec& fork_spec, const std::string& reason);
  // Records the result of Fork::become().
  void record_outcome(const Fork& fork, const Status& outcome);
  // Says that the raylet is about to start a worker with an env. The sources of the latest used
  // template are checked meanwhile, so that the worker need not wait for the check.
  void expect_worker();

  // These two take over the connection to the launch socket on which the message arrived.
  void on_loaded(const TemplateLoaded& message, UniqueFd connection);
  void on_fork(const ForkCreated& message, UniqueFd connection);

  std::vector<TemplateInfo> list();
  void stop();

 private:
  using TemplatePtr = std::shared_ptr<Template>;
  using State = Template::State;
  using Lock = std::unique_lock<std::mutex>;

  void on_exit(const TemplatePtr& ended);

  // These need mutex_.
  Result<TemplatePtr> await_spare(Lock& lock, const ForkSpec& fork_spec,
                                  const UniqueFd& launcher_pidfd);
  Status check_wait(Template& tmpl, Clock::time_point since, const UniqueFd& launcher_pidfd);
  TemplatePtr find_by_id(const std::string& id) const;
  TemplatePtr find_fitting(const ForkSpec& fork_spec) const;
  Result<TemplatePtr> start(const ForkSpec& fork_spec);
  void count_failure(Template& tmpl, const std::string& cause);
  void retire(Template& tmpl, const std::string& reason);
  void mark_unfit(Template& tmpl, const std::string& cause);

  // These are in template_bounds.cc. All but the first need mutex_.
  void keep_sweeping();
  Status check_room();
  void check_size(Template& tmpl);
  void sweep(Lock& lock);
  void forget_ended_jobs(Lock& lock);
  bool is_idle(const Template& tmpl) const;
  std::string exceeded_bound() const;
  bool evict_one(const std::string& reason, bool even_if_loading);

  const WarmSettings settings_;
  const uint64_t max_memory_bytes_;
  const TemplateSetup setup_;
  const Parts parts_;
  std::stop_source stop_;

  std::mutex mutex_;  // Guards all below, and the templates.
  std::condition_variable changed_;
  std::vector<TemplatePtr> templates_;
  uint64_t last_id_ = 0;
  uint64_t env_requests_ = 0;
  std::string changed_while_loading_;  // The source that has made the latest new template stale.
  KillThreshold kill_threshold_ = KillThreshold::read(node_environ(), "");
  Clock::time_point memory_short_until_;
  Clock::time_point next_job_check_;
  bool sweeping_ = false;
};

}  // namespace rayenv::agent
