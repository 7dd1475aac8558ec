// What is saved about each worker, so that a later agent can run the deletes that this one missed.
#pragma once

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

struct WorkerRecord {
  CallInputs inputs;  // Only the ids, the type and the language are saved.
  std::vector<std::pair<std::string, std::string>> steps;  // Plugin and spec, in running order.
  Facts facts;
};

// ROOT/NODE_ID/WORKER_ID.json. An agent holds a lock on its node's folder for as long as it lives,
// which is how others tell a dead node's records from a live one's.
class WorkerRecords {
 public:
  // `lock` is that of this node's last host, if there was one.
  Status open(const fs::path& root, const std::string& node_id, UniqueFd lock);
  const UniqueFd& lock() const { return lock_; }
  // Removes the node's folder if no record is left.
  void close();

  // A fault is logged: it must not stop a worker.
  void save(const WorkerRecord& record) const;
  void erase(const std::string& worker_id) const;

  // Runs the deletes in dead nodes' records. What fails, or needs a plugin that is not loaded, is
  // left for the next start.
  void replay_orphans(const PluginSet& plugins, const std::stop_token& stop) const;

 private:
  fs::path folder_;
  UniqueFd lock_;
};

}  // namespace rayenv::agent
