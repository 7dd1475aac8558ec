// The node's plugins, in the order in which they run.
#pragma once

#include "agent/plugins/plugin.h"

namespace rayenv::agent {

class PluginSet {
 public:
  PluginSet() = default;
  PluginSet(const PluginSet&) = delete;
  PluginSet& operator=(const PluginSet&) = delete;
  // Shuts the plugins down in reverse order.
  ~PluginSet();

  // Loads and starts the enabled plugins, and fails if any plugin fails. `installed` is the JSON
  // from python/rayenv/_attach/installed_plugins.py.
  Status load(const Config& config, const fs::path& bundled_folder, const std::string& installed,
              const Services& services);

  const std::vector<std::unique_ptr<Plugin>>& in_order() const { return plugins_; }
  // These two return null if no plugin matches.
  const Plugin* named(const std::string& name) const;
  const Plugin* serving(const std::string& field) const;
  // Returns the name of the disabled plugin that would serve the field, or "".
  std::string switched_off(const std::string& field) const;

 private:
  Status add(const std::string& name, const PluginConfig& config, const Services& services);
  // Adds the plugins in RAY_RUNTIME_ENV_PLUGINS, and removes their names from `wanted`.
  Status add_listed(const Config& config, std::map<std::string, PluginConfig>& wanted,
                    const Services& services);
  Status start(std::unique_ptr<Plugin> plugin);

  std::vector<std::unique_ptr<Plugin>> plugins_;
  std::map<std::string, std::string> off_fields_;
};

}  // namespace rayenv::agent
