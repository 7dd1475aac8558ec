// The plugins and all that they are offered. The agent has one, and so do the commands that work on
// the store with no cluster.
#pragma once

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

// RAYENV_CACHE_DIR or its default, made and checked. `temp_dir` is Ray's, or "".
Result<fs::path> find_cache_dir(const Config& config, const fs::path& temp_dir);

struct NodeSettings {
  fs::path cache_dir;
  Facts facts;
  std::string installed_plugins;  // What python/rayenv/_attach/installed_plugins.py found.
  std::string cluster;            // Differs from every other cluster's.
  std::string gcs_address = {};
  std::string cluster_id = {};
  Credentials credentials = {};
  std::vector<Edit> mounts = {};
  fs::path resources_dir = {};           // Empty: runtime_resources in the session folder.
  SupervisorLink* supervisor = nullptr;  // These three are the agent's.
  CrashTracker* crash_tracker = nullptr;
  SupervisorLookup supervisor_env_of = {};
};

// For a command. The facts that only Ray knows are empty.
NodeSettings offline_settings(const fs::path& cache_dir, const std::string& python,
                              const std::string& installed_plugins);

class PluginRuntime {
 public:
  PluginRuntime(const Config& config, const NodeSettings& settings);
  ~PluginRuntime();

  Status load_plugins();
  // Ends the work that follows setups, and waits for every task. Nothing may be held by then.
  void stop();
  void run_evict_hook(const Stored& entry) const;

  Tasks& tasks() { return tasks_; }
  Gcs& gcs() { return gcs_; }
  const std::string& cluster() const { return services_.cluster; }
  Store& store() { return store_; }
  IdleWork& idle_work() { return idle_work_; }
  const PluginSet& plugins() const { return plugins_; }

 private:
  const Config& config_;
  const std::string installed_plugins_;
  Tasks tasks_;
  Gcs gcs_;
  Store store_;
  IdleWork idle_work_{store_, tasks_};
  Services services_;
  PluginSet plugins_;
};

}  // namespace rayenv::agent
