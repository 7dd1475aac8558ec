// The node's configuration, merged from the file, environment variables and --runtime-env-plugins.
#pragma once

#include <chrono>
#include <map>
#include <rayenv/files.hpp>

#include "agent/base/environ.h"
#include "agent/base/log.h"
#include "agent/config/preload_setting.h"

namespace rayenv::agent {

struct PluginConfig {
  // If unset, the plugin is on if it is bundled or has a section in the configuration.
  std::optional<bool> enabled;
  // If empty, the plugin is `python_class`, or else the bundled or installed plugin of its name.
  fs::path path;
  std::string python_class;                // The dotted path of one of Ray's Python plugins.
  std::optional<int64_t> python_priority;  // Overrides the class's own priority.
  std::string origin;  // The setting or variable that named the plugin, for messages.
  std::string source;  // "bundled", a Python package, or `origin`. Set when the plugin is found.
  std::optional<bool> in_process;  // If unset, only a bundled plugin runs in the host.
  std::optional<int64_t> priority;
  std::string options = "{}";                        // JSON.
  std::string options_place;                         // FILE:LINE.
  std::map<std::string, std::string> option_places;  // Name to FILE:LINE.
};

// How failed setups are retried. The values come from Ray's variables of similar names.
struct RetryRules {
  int64_t attempts = 3;
  std::chrono::milliseconds interval{1000};
  std::chrono::seconds failure_ttl{0};
};

struct WarmSettings {
  bool enabled = true;
  size_t max_templates = 8;
  std::optional<uint64_t> max_memory_bytes;  // If unset, a share of the node's memory.
  std::chrono::seconds idle_time{300};
  PreloadSetting preload;
  // How long a worker waits for a template with no preloads, and then again for its fork. This is a
  // third of the raylet's time-out for a worker's registration.
  std::chrono::milliseconds timeout{20'000};
};

struct DashboardSettings {
  bool enabled = true;
  std::string host = "127.0.0.1";
  uint16_t port = 0;  // 0 picks a free port.
};

struct Config {
  // Reads the file that RAYENV_CONFIG names, then the variables, then `only_plugins`, which is the
  // value of --runtime-env-plugins. Each source overrides the earlier sources.
  static Result<Config> load(const Environ& variables, const std::optional<Strings>& only_plugins);

  Level log_level = Level::kInfo;
  bool unknown_fields_fail = false;
  std::chrono::seconds worker_hook_timeout{30};
  std::chrono::seconds register_timeout{60};  // How long the raylet waits for a worker's start.
  uint64_t store_size_bytes = uint64_t{10} << 30;
  std::map<std::string, uint64_t> own_store_sizes;  // In bytes, by lower-case plugin name.
  RetryRules retries;
  WarmSettings warm_start;
  DashboardSettings dashboard;
  // The plugins in RAY_RUNTIME_ENV_PLUGINS. Their names are unknown until their classes are loaded.
  std::vector<PluginConfig> listed_plugins;
  fs::path cache_dir;                           // If empty, the default folder is used.
  std::map<std::string, PluginConfig> plugins;  // By lower-case name.
  bool bundled_plugins_on = true;
};

}  // namespace rayenv::agent
