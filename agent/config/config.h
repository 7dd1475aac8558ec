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
  fs::path path;                // Empty: the bundled or installed plugin of this name.
  std::string origin;           // What asked for it, for messages.
  std::string source;           // "bundled", a Python package, or `origin`. Set when it is found.
  std::optional<bool> in_process;  // Unset: if it is bundled.
  std::optional<int64_t> priority;
  std::string options = "{}";                        // JSON.
  std::string options_place;                         // FILE:LINE.
  std::map<std::string, std::string> option_places;  // Name to FILE:LINE.
};

struct Config {
  // Reads the file that RAYENV_CONFIG names, then the variables, then `only_plugins`, which is
  // the value of --runtime-env-plugins. Each wins over the one before.
  static Result<Config> load(const Environ& variables, const std::optional<Strings>& only_plugins);

  Level log_level = Level::kInfo;
  bool unknown_fields_fail = false;
  std::chrono::seconds worker_hook_timeout{30};
  uint64_t store_size_bytes = uint64_t{10} << 30;
  fs::path cache_dir;                           // Empty: the default.
  std::map<std::string, PluginConfig> plugins;  // By lower-case name.
  bool bundled_plugins_on = true;
};

}  // namespace rayenv::agent
