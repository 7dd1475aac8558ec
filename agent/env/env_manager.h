// Runs each setup once, shares it among requests, and undoes it when nothing holds it.
#pragma once

#include "agent/env/failed_setups.h"
#include "agent/env/setup_notices.h"

namespace rayenv::agent {

struct EnvRequest {
  std::string job_id;
  int32_t timeout_seconds = 0;  // As in Ray: 0 means 600, and -1 means no limit.
  Strings log_files = {};
  bool starts_job = false;    // The process that gets the env will be, or start, a job's driver.
  std::stop_token stop = {};  // Ends the wait, with RAYENV_CANCELLED.
};

// Jobs share one setup of an env, unless the env has an install or a project. The files behind such
// an env may change, so the plugins run again for each later job, including a job that asks during
// the first setup. The later job gets the same folders if nothing has changed.
class EnvManager {
 public:
  EnvManager(const PluginSet& plugins, FieldRules rules, RetryRules retries, Tasks& tasks,
             Notifier notifier, SupervisorLink& supervisor, std::string node_address);

  // Takes over the previous host's ready setups, and undoes its unfinished setups. A ready setup
  // is undone too if nothing else holds it when the result is destroyed.
  std::map<std::string, EnvRef> resume(SavedState& saved_state, Store& store);

  // Blocks until the env is ready, or its last attempt has failed or timed out. A setup is
  // cancelled when the last request has stopped waiting for it.
  Result<EnvRef> acquire(const EnvSpec& spec, const EnvRequest& request);
  // Returns the env if its setup is ready and the job has acquired it before, or else null.
  EnvRef acquire_again(const std::string& env_id, const std::string& job_id);
  Result<EnvRef> find(const std::string& setup_id);

  // If the setup has had only one holder for `idle_time`, returns the jobs that may still use it.
  std::optional<std::set<std::string>> jobs_if_idle(const std::string& setup_id,
                                                    Clock::duration idle_time) const;
  // Returns the setups in use, followed by the latest failures.
  std::vector<EnvInfo> list() const;
  // Cancels the running setups, and refuses new ones.
  void stop();

 private:
  using SetupPtr = std::shared_ptr<EnvSetup>;

  struct Attempt {
    Result<EnvRef> env;
    bool worth_retrying = false;
  };

  Attempt attempt(const EnvSpec& spec, const EnvRequest& request, const JobLog& job_log);
  void build(const SetupPtr& setup, const std::string& job_id);
  Status run_hooks(EnvSetup& setup, const CallInputs& inputs);
  void destroy(EnvSetup& setup);
  void release(const SetupPtr& setup);

  // The caller holds mutex_. So these methods write to no job's log, whose file system may hang.
  SetupPtr usable_setup(const std::string& env_id, const std::string& job_id) const;
  Result<SetupPtr> join(const EnvSpec& spec, const EnvRequest& request, const JobLog& job_log,
                        const Strings& known_notices);
  Result<SetupPtr> begin_setup(const EnvSpec& spec, const EnvRequest& request);
  Status await(std::unique_lock<std::mutex>& lock, EnvSetup& setup, const EnvRequest& request);
  void save(const EnvSetup& setup);
  void forget(const EnvSetup& setup);
  EnvRef hold(const SetupPtr& setup);  // The result must be destroyed without mutex_.

  const PluginSet& plugins_;
  const FieldRules rules_;
  const RetryRules retries_;
  Tasks& tasks_;
  SupervisorLink& supervisor_;
  const SetupNotices notices_;

  mutable std::mutex mutex_;  // Guards all below, and the setups.
  std::condition_variable_any changed_;
  std::map<std::string, SetupPtr> setups_;  // By setup id.
  std::set<std::string> occupied_;          // Setup ids whose hooks have begun and are not undone.
  FailedSetups failed_;
  bool stopping_ = false;
};

}  // namespace rayenv::agent
