// Tells a job's driver which nodes run Ray's own agent, if that agent would ignore fields of the
// job's envs. Such a node gives no warning of its own that a worker lacks its limits or image.
#pragma once

#include <set>

#include "agent/base/tasks.h"
#include "agent/env/spec.h"
#include "agent/handover/supervisor_link.h"
#include "agent/ray/gcs.h"

namespace rayenv::agent {

class MixedCluster {
 public:
  MixedCluster(Gcs& gcs, std::string node_id, const PluginSet& plugins, Strings ray_fields,
               Tasks& tasks, SupervisorLink& supervisor);

  // Takes over the jobs that the previous host watched.
  void resume(SavedState& saved_state);
  // If Ray's agent would ignore a field of the env, the cluster's nodes are watched until the job
  // ends, so the driver also hears of nodes that join later. Does not block.
  void note_request(const std::string& job_id, const EnvSpec& env);
  void stop() { stop_.request_stop(); }

 private:
  using Fields = std::set<std::string>;

  struct Peer {
    std::optional<bool> runs_rayenv;
    int failed_probes = 0;
  };

  Fields ignored_by_ray(const EnvSpec& env) const;
  void add_job(const std::string& job_id, const Fields& fields);
  void watch();
  // Returns the number of live nodes.
  size_t check(const std::map<std::string, Fields>& jobs);
  // Returns the live nodes that run Ray's agent or never answer, formatted for a notice.
  Strings find_other_nodes(const std::vector<NodeAddresses>& nodes);
  void tell(const std::string& job_id, const Fields& fields, const Strings& nodes);
  void forget(const std::string& job_id);

  Gcs& gcs_;
  const std::string node_id_;
  const PluginSet& plugins_;
  const Strings ray_fields_;
  Tasks& tasks_;
  SupervisorLink& supervisor_;
  std::stop_source stop_;

  std::mutex mutex_;  // Guards the next group.
  std::condition_variable_any changed_;
  std::map<std::string, Fields> jobs_;
  bool has_new_fields_ = false;
  bool watching_ = false;

  // Only watch() uses these two.
  std::map<std::string, Peer> peers_;  // By node id.
  // The nodes that a driver has been told of, by job id and then by field.
  std::map<std::string, std::map<std::string, std::set<std::string>>> told_;
};

}  // namespace rayenv::agent
