// Enforces one worker's limits for as long as the worker lives.
#pragma once

#include <rayenv/call.hpp>

#include "kernel/usage.h"
#include "managers/manager.h"
#include "policy/cores.h"
#include "policy/policy.h"
#include "policy/reuse.h"
#include "worker/child_puts.h"

namespace rayenv::cgroup {

Pause pause_of(const Call& call);

// The state that all of a node's workers share.
struct Shared {
  Policy policy;
  std::unique_ptr<Cores> cores;  // Null without use_cpuset.
  std::unique_ptr<ShareTable> shares;
  Reuse reuse;
};

// What a worker has reported. The members correspond to the fields of rayenv_call.
struct Report {
  Grant grant;
  std::string kind;  // Identifies the job and env. See Reuse.
  bool idle = true;
  uint64_t put_pending_bytes = 0;
  uint64_t put_total_bytes = 0;
};

// This class needs no lock, since a worker's hooks run one at a time.
class LimitedWorker {
 public:
  LimitedWorker(Shared& shared, std::string id, Request request, std::unique_ptr<Plan> plan,
                ChildPuts child_puts);
  LimitedWorker(const LimitedWorker&) = delete;
  LimitedWorker& operator=(const LimitedWorker&) = delete;
  ~LimitedWorker();

  // Returns the RAYENV_FOLLOW_* flags for the events that the worker must report.
  uint32_t follows() const;
  bool follows_puts() const { return (follows() & RAYENV_FOLLOW_PUTS) != 0; }
  Status attach(const Call& call);
  // Returns the state that a restarted plugin passes to resume(), which replaces attach().
  std::string save() const;
  Status resume(const std::string& saved, const Call& call);
  // Applies the report. Returns true if the worker should be replaced.
  Result<bool> update(const Report& report, const Call& call);
  // Does the periodic work that is not urgent, and returns the facts for `rayenv status`.
  std::map<std::string, std::string> inspect(const Call& call);
  // Tells the driver if a limit caused the worker's death. Call this before the cgroup is removed.
  void explain_death(const Call& call);

  Status allows_memory_limit(const Pause& pause) { return plan_->allows_memory_limit(pause); }
  const fs::path& cgroup() const { return group_.name; }
  std::string describe_limits() const;

 private:
  bool uses_cores() const { return shared_.cores && !request_.limits.cpuset; }
  Status begin_lease(const Call& call);
  void allow_for_leftover_memory(uint64_t cap_bytes, const Call& call);
  void claim_cores(const Call& call);
  void claim_share();
  bool wants_cpu() const;
  Puts puts() const;
  uint64_t held_bytes() const;
  uint64_t object_store_room_needed() const;
  Limits target() const;
  Status apply(const Call& call);
  void notify_of_kill(const std::string& victim, const Call& call) const;
  void notify_of_refused_forks(const Call& call);
  void notify_once(const std::string& topic, const std::string& text, const Call& call);
  std::string title() const;

  Shared& shared_;
  const std::string id_;
  const Request request_;
  const std::unique_ptr<Plan> plan_;
  const ChildPuts child_puts_;
  pid_t pid_ = 0;  // 0 until the worker is attached.
  Group group_;
  Meter meter_;
  OomWatch oom_;

  Report report_;
  Decision decision_;
  CpuSet cores_;
  uint64_t object_store_room_bytes_ = 0;  // Added to the caps, for object store pages.
  uint64_t surplus_bytes_ = 0;            // Added to the caps, for memory that earlier tasks left.
  // The room for the object store that the worker had when the plugin restarted. This amount
  // replaces the worker's own puts until the worker next reports them.
  uint64_t resumed_room_bytes_ = 0;
  std::chrono::steady_clock::time_point last_busy_ = std::chrono::steady_clock::now();
  Limits applied_;
  Limits managed_;  // The limits that the manager knows. Lags while systemd is unreachable.

  Amount fresh_bytes_;  // The memory that the worker held before its first task.
  bool has_reported_ = false;
  bool retiring_ = false;
  bool kill_to_explain_ = false;
  bool killed_here_ = false;
  bool last_apply_failed_ = false;
  std::set<std::string> notified_topics_;
};

}  // namespace rayenv::cgroup
