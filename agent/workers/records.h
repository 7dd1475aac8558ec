// Saves a record of each worker, so that a later agent can run the deletes that this agent missed.
#pragma once

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

struct WorkerRecord {
  CallInputs inputs;  // Only the ids, the type and the language are saved.
  std::vector<std::pair<std::string, std::string>> steps;  // Plugin and spec, in running order.
  Facts facts;
};

// Each record is the file ROOT/NODE_ID/WORKER_ID.json. A running agent holds a lock on its node's
// folder, so other agents can tell a dead node's records from a live node's.
class WorkerRecords {
 public:
  // `lock` is the folder lock of this node's previous host, if there was such a host.
  Status open(const fs::path& root, const std::string& node_id, UniqueFd lock);
  const UniqueFd& lock() const { return lock_; }
  // Removes the node's folder if no record is left.
  void close();

  // A failure is only logged, since it must not stop a worker.
  void save(const WorkerRecord& record) const;
  void erase(const std::string& worker_id) const;

  // Runs the deletes in dead nodes' records. A delete that fails, or whose plugin is not loaded, is
  // left for the next agent that starts.
  void replay_orphans(const PluginSet& plugins, const std::stop_token& stop) const;

 private:
  fs::path folder_;
  UniqueFd lock_;
};

}  // namespace rayenv::agent
