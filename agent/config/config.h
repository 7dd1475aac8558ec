// The node's configuration: the file, the variables and the flag, merged.
#pragma once

#include <chrono>
#include <map>
#include <rayenv/files.hpp>

#include "agent/base/environ.h"
#include "agent/base/log.h"

namespace rayenv::agent {

struct PluginConfig {
  std::optional<bool> enabled;  // Unset: on if it is bundled, or has a section.
  fs::path path;                // Empty: `python_class`, or the bundled or installed plugin.
  std::string python_class;     // The dotted path of one of Ray's Python plugins.
  std::optional<int64_t> python_priority;  // In place of the class's own.
  std::string origin;                      // What asked for it, for messages.
  std::string source;  // "bundled", a Python package, or `origin`. Set when it is found.
  std::optional<bool> in_process;  // Unset: if it is bundled.
  std::optional<int64_t> priority;
  std::string options = "{}";                        // JSON.
  std::string options_place;                         // FILE:LINE.
  std::map<std::string, std::string> option_places;  // Name to FILE:LINE.
};

// From Ray's variables of similar names.
struct RetryRules {
  int64_t attempts = 3;
  std::chrono::milliseconds interval{1000};
  std::chrono::seconds failure_ttl{0};
};

struct WarmSettings {
  bool enabled = true;
  size_t max_templates = 8;
  uint64_t max_memory_bytes = uint64_t{2} << 30;
  std::chrono::seconds idle_time{300};
  // How long a worker waits for a template, and then for its fork: each a third of the raylet's.
  std::chrono::milliseconds timeout{20'000};
};

struct DashboardSettings {
  bool enabled = true;
  std::string host = "127.0.0.1";
  uint16_t port = 0;  // 0: a free one.
};

struct Config {
  // Reads the file that RAYENV_CONFIG names, then the variables, then `only_plugins`, which is
  // the value of --runtime-env-plugins. Each wins over the one before.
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
  std::vector<PluginConfig> listed_plugins;     // Ray's list. Only the classes know their names.
  fs::path cache_dir;                           // Empty: the default.
  std::map<std::string, PluginConfig> plugins;  // By lower-case name.
  bool bundled_plugins_on = true;
};

}  // namespace rayenv::agent
