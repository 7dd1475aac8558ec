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
  std::string tenant = {};    // Empty: the job's id.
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
};

// Jobs share a setup that took nothing from the store. What did may have been written to since, or
// its source may have changed, so a later job gets a setup of its own, whose id ends in "-N".
class EnvManager {
 public:
  EnvManager(const PluginSet& plugins, FieldRules rules, RetryRules retries, Tasks& tasks,
             Notifier notifier, Keeper& keeper, std::string node_address);

  // Takes over the last host's envs and references, and undoes its unfinished setups. An env that
  // nothing else holds ends with the result.
  std::map<std::string, EnvRef> resume(Bequest& bequest, Store& store);

  // Blocks until the env is ready, or its last attempt has failed or timed out. A build is
  // cancelled when its last waiter has gone.
  Result<EnvRef> acquire(const EnvSpec& spec, const EnvRequest& request);
  // What acquire() would give, if that is ready and the job has had it before. Otherwise null.
  EnvRef acquire_again(const std::string& id, const std::string& job_id, const std::string& tenant);
  // The env that a reference was added for. If that setup has ended and the job's env is still
  // referred to, it gets a new one.
  Result<EnvRef> find(const std::string& id, const std::string& job_id);

  // References that are held by count, for callers that cannot hold an EnvRef.
  void add_reference(const EnvRef& env);
  // The raylet does not say whose it drops, so among an env's setups it is a guess.
  Result<EnvRef> drop_reference(const std::string& id);
  // Drops the references to envs that nothing else has held for `quiet`, and whose jobs have all
  // ended. `has_ended` may block.
  void drop_abandoned(Clock::duration quiet,
                      const std::function<bool(const std::string& job_id)>& has_ended);
  // For callers that never say when they are done: keeps the env until `name` is used again.
  void keep(const std::string& name, const EnvRef& env);

  // Whether some setup is for a process that starts a job.
  bool has_job_starters() const;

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
  struct Remembered {
    Status failure;
    Clock::time_point until;
  };

  Attempt attempt(const EnvSpec& spec, const EnvRequest& request, const Tenant& tenant,
                  const JobLog& job_log);

  // Those marked * need mutex_, and so write no log: a job chooses where its log goes.
  Result<EntryPtr> join(const EnvSpec& spec, const std::string& job_id, const Tenant& tenant,
                        const JobLog& job_log);                              // *
  std::vector<EntryPtr> setups_of(const std::string& id) const;              // *, the oldest first.
  EntryPtr usable_setup(const std::string& id, const Tenant& tenant) const;  // *
  Status await(std::unique_lock<std::mutex>& lock, Entry& entry, const EnvRequest& request);  // *
  void tell_progress(Entry& entry);                                                           // *
  EnvInfo describe(const Entry& entry, std::string state) const;                              // *
  void record_failure(const Entry& entry, const Status& status);                              // *
  int64_t references_to(const std::string& id) const;                                         // *
  void forget(const Entry& entry);                                                            // *
  void keep_entry(const Entry& entry);                                                        // *
  EnvRef pin(const EntryPtr& entry);  // *, but the result must be dropped without it.
  void unpin(const EntryPtr& entry);
  void build(const EntryPtr& entry, const std::string& job_id, const Tenant& tenant);
  void destroy(Entry& entry);

  const PluginSet& plugins_;
  const FieldRules rules_;
  const RetryRules retries_;
  Tasks& tasks_;
  const Notifier notifier_;
  Keeper& keeper_;
  const std::string node_address_;

  mutable std::mutex mutex_;  // Guards all below, and the entries apart from their env.
  std::condition_variable_any changed_;
  std::map<std::string, EntryPtr> entries_;
  std::set<std::string> occupied_;  // Ids whose hooks have begun and are not yet undone.
  std::deque<EnvInfo> failures_;
  std::map<std::string, Remembered> remembered_;  // Failures that answer for their env.
  bool stopping_ = false;
  std::map<std::string, std::vector<EnvRef>> references_;  // None is empty.
  std::map<std::string, EnvRef> kept_;
};

}  // namespace rayenv::agent
