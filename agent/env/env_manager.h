// The environments in use: one build for each, shared by all who wait, and counted.
#pragma once

#include <set>

#include "agent/env/env.h"
#include "agent/observe/trace.h"

namespace rayenv::agent {

// Has a job's driver print a message. Must not block.
using Notifier = std::function<void(const std::string& job_id, const std::string& message)>;

struct EnvRequest {
  std::string job_id;
  int32_t timeout_seconds = 0;  // As in Ray: 0 is 600, and -1 is no limit.
  Strings log_files = {};
  bool starts_job = false;    // The process that gets the env will be, or start, a job's driver.
  std::stop_token stop = {};  // Ends the wait, with RAYENV_CANCELLED.
};

struct EnvInfo {
  EnvSpec spec;
  std::string state;  // "building", "ready" or "failed".
  int references = 0;
  std::chrono::milliseconds setup_time = {};
  std::string error = {};
  Facts facts = {};
  std::set<std::string> job_ids = {};
  std::vector<fs::path> stored = {};  // The store entries that it holds.
  std::shared_ptr<const SetupTrace> trace = {};
  bool starts_job = false;
};

// Jobs share one setup of an env, unless it has an install or a project. Then a file or an archive
// behind the same text may have changed, so the plugins run again for each later job, and give it
// the same folders if nothing has. That includes a job that asked during the first setup. The
// raylet's references are counted for the env, whatever the setup.
class EnvManager {
 public:
  EnvManager(const PluginSet& plugins, FieldRules rules, RetryRules retries, Tasks& tasks,
             Notifier notifier, SupervisorLink& supervisor, std::string node_address);

  // Takes over the last host's envs and references, and undoes its unfinished setups. An env that
  // nothing else holds ends with the result.
  std::map<std::string, EnvRef> resume(SavedState& saved_state, Store& store);

  // Blocks until the env is ready, or its last attempt has failed or timed out. A build is
  // cancelled when its last waiter has gone.
  Result<EnvRef> acquire(const EnvSpec& spec, const EnvRequest& request);
  // What acquire() would give, if that is ready and the job has had it before. Otherwise null.
  EnvRef acquire_again(const std::string& id, const std::string& job_id);
  // The setup that a reference was added for.
  Result<EnvRef> find(const std::string& id);

  // References that are held by count, for callers that cannot hold an EnvRef.
  void add_reference(const EnvRef& env);
  // If that was the env's last reference, the result is all that still holds its setups.
  Result<EnvRef> drop_reference(const std::string& id);
  // Lets go of the setups that only references have held for `quiet`, and whose jobs have all
  // ended. `has_ended` may block.
  void drop_abandoned(Clock::duration quiet,
                      const std::function<bool(const std::string& job_id)>& has_ended);
  // For callers that never say when they are done: keeps the env until `name` is used again.
  void keep(const std::string& name, const EnvRef& env);

  // Those in use, then the latest failures.
  std::vector<EnvInfo> list() const;

  // Cancels the builds, refuses new ones, and drops the counted references.
  void stop();

 private:
  struct Entry;
  using EntryPtr = std::shared_ptr<Entry>;

  struct Attempt {
    Result<EnvRef> env;
    bool worth_retrying = false;
  };
  struct References {
    int count = 0;
    std::map<std::string, EnvRef> setups;  // Those that a counted reference may be for, by id.
  };
  struct Remembered {
    Status failure;
    Clock::time_point until;
  };

  Attempt attempt(const EnvSpec& spec, const EnvRequest& request, const JobLog& job_log);

  // Those marked * need mutex_, and so write no log: a job chooses where its log goes.
  Result<EntryPtr> join(const EnvSpec& spec, const EnvRequest& request, const JobLog& job_log,
                        const Strings& known_notices);           // *
  std::vector<EntryPtr> setups_of(const std::string& id) const;  // *, the oldest first.
  EntryPtr usable_setup(const std::string& id, const std::string& job_id) const;              // *
  Status await(std::unique_lock<std::mutex>& lock, Entry& entry, const EnvRequest& request);  // *
  void tell(const Entry& entry, const std::string& job_id, const std::string& notice);        // *
  void tell_progress(Entry& entry);                                                           // *
  EnvInfo describe(const Entry& entry, std::string state) const;                              // *
  void record_failure(const Entry& entry, const Status& status);                              // *
  void forget(const Entry& entry);                                                            // *
  void keep_entry(const Entry& entry);                                                        // *
  EnvRef pin(const EntryPtr& entry);  // *, but the result must be dropped without it.
  void unpin(const EntryPtr& entry);
  void build(const EntryPtr& entry, const std::string& job_id);
  Status run_hooks(Entry& entry, const CallInputs& inputs);
  void destroy(Entry& entry);

  const PluginSet& plugins_;
  const FieldRules rules_;
  const RetryRules retries_;
  Tasks& tasks_;
  const Notifier notifier_;
  SupervisorLink& supervisor_;
  const std::string node_address_;

  mutable std::mutex mutex_;  // Guards all below, and the entries apart from their env.
  std::condition_variable_any changed_;
  std::map<std::string, EntryPtr> entries_;
  std::set<std::string> occupied_;  // Ids whose hooks have begun and are not yet undone.
  std::deque<EnvInfo> failures_;
  std::map<std::string, Remembered> remembered_;  // Failures that answer for their env.
  bool stopping_ = false;
  std::map<std::string, References> references_;  // By the env's id, without a setup's number.
  std::map<std::string, EnvRef> kept_;
};

}  // namespace rayenv::agent
