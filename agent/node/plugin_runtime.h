// The loaded plugins and the services that they use, such as the store. The host has a
// PluginRuntime, and so do the commands that work on the store without a cluster.
#pragma once

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

// Creates, checks and returns the configured cache folder or the default. `temp_dir` is Ray's
// temporary folder, or "".
Result<fs::path> find_cache_dir(const Config& config, const fs::path& temp_dir);

inline StoreSizes store_sizes(const Config& config) {
  return {config.store_size_bytes, config.own_store_sizes};
}

struct NodeSettings {
  fs::path cache_dir;
  Facts facts;
  std::string installed_plugins;  // What python/rayenv/_attach/installed_plugins.py found.
  std::string cluster;            // An id that is unique to this cluster.
  std::string gcs_address = {};
  std::string cluster_id = {};
  Credentials credentials = {};
  std::vector<Edit> mounts = {};
  fs::path resources_dir = {};  // If empty, runtime_resources in the session folder.
  // Only the host sets the next three members.
  SupervisorLink* supervisor = nullptr;
  CrashTracker* crash_tracker = nullptr;
  SupervisorLookup supervisor_env_of = {};
};

// Returns settings for a command that has no cluster. The facts that only Ray knows are empty.
NodeSettings offline_settings(const fs::path& cache_dir, const std::string& python,
                              const std::string& installed_plugins);

class PluginRuntime {
 public:
  PluginRuntime(const Config& config, const NodeSettings& settings);
  ~PluginRuntime();

  Status load_plugins();
  // Stops the background work that follows setups, and waits for every task. The caller must have
  // released its envs and store entries.
  void stop();
  void run_evict_hook(const Stored& entry) const;

  Tasks& tasks() { return tasks_; }
  Gcs& gcs() { return gcs_; }
  const std::string& cluster() const { return services_.cluster; }
  const fs::path& projects_root() const { return services_.projects.resources_dir; }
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
