#include "agent/plugins/plugin_set.h"

#include "agent/base/folders.h"
#include "agent/config/ray_variables.h"

namespace rayenv::agent {
namespace {

constexpr const char* kBundled = "bundled";

bool has_code(const PluginConfig& plugin) {
  return !plugin.path.empty() || !plugin.python_class.empty();
}

// A Python plugin's name may contain characters that an environment variable's name cannot.
bool is_name_of(const std::string& name, const Plugin& plugin) {
  auto own = to_lower(plugin.name());
  if (own == name) return true;
  std::ranges::replace_if(
      own, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return own == name;
}

// An installed plugin is off unless the configuration names it.
Status add_installed(const std::string& installed, std::map<std::string, PluginConfig>& wanted,
                     Strings& known) {
  const auto json = Json::parse(installed, nullptr, false);
  const Value found(json, "");
  for (const auto& name : found.keys().value_or({})) {
    known.push_back(name);
    const bool named = wanted.contains(name);
    auto& plugin = wanted[name];
    plugin.enabled = plugin.enabled.value_or(named);
    if (has_code(plugin) || plugin.enabled == false) continue;
    if (const auto problem = found[name]["problem"].string(); problem.ok()) {
      return error(plugin.origin + ": " + *problem);
    }
    plugin.path = found[name]["path"].string().value_or("");
    plugin.source = found[name]["package"].string().value_or("");
  }
  return {};
}

}  // namespace

PluginSet::~PluginSet() {
  while (!plugins_.empty()) plugins_.pop_back();
}

Status PluginSet::load(const Config& config, const fs::path& bundled_folder,
                       const std::string& installed, const Services& services) {
  auto wanted = config.plugins;
  Strings known;
  for (const auto& file : list_folder(bundled_folder)) {
    if (file.extension() != ".so") continue;
    auto& plugin = wanted[known.emplace_back(file.stem())];
    plugin.enabled = plugin.enabled.value_or(config.bundled_plugins_on);
    if (has_code(plugin)) continue;
    plugin.path = file;
    plugin.source = kBundled;
    plugin.in_process = plugin.in_process.value_or(true);
  }
  RAYENV_TRY(add_installed(installed, wanted, known));
  RAYENV_TRY(add_listed(config, wanted, services));
  for (auto& [name, plugin] : wanted) {
    if (plugin.enabled == false) {
      off_fields_[name] = name;
      // Only a bundled plugin is trusted enough to be loaded just to list its fields.
      if (plugin.source != kBundled) continue;
      const auto off = Plugin::load(plugin, services);
      for (const auto& field : off.ok() ? (*off)->fields() : Strings()) off_fields_[field] = name;
    } else if (!has_code(plugin)) {
      return error(plugin.origin + ": there is no bundled or installed plugin named '" + name + "'")
          .hint("give the path of its .so, or " + suggest(name, known));
    } else {
      if (plugin.source.empty()) plugin.source = plugin.origin;
      RAYENV_TRY(add(name, plugin, services));
    }
  }
  // The plugins in RAY_RUNTIME_ENV_PLUGINS keep Ray's order among themselves.
  std::ranges::stable_sort(plugins_, {}, [](const auto& plugin) {
    const bool listed = plugin->config().source == kRaysList;
    return std::make_tuple(plugin->priority(),
                           plugin->is_python() ? plugin->own_priority() : plugin->priority(),
                           listed ? "" : plugin->name());
  });
  return {};
}

Status PluginSet::add_listed(const Config& config, std::map<std::string, PluginConfig>& wanted,
                             const Services& services) {
  for (const auto& listed : config.listed_plugins) {
    auto loaded = Plugin::load(listed, services);
    RAYENV_TRY(loaded.status().context(listed.origin));
    auto& plugin = **loaded;
    const auto is_its = [&](const auto& item) { return is_name_of(item.first, plugin); };
    const auto given = std::ranges::find_if(config.plugins, is_its);
    const auto section = given == config.plugins.end() ? PluginConfig() : given->second;
    if (has_code(section)) continue;  // The operator has configured a replacement.
    std::erase_if(wanted, is_its);
    if (section.enabled.value_or(config.bundled_plugins_on)) {
      plugin.apply_config(section);
      RAYENV_TRY(start(std::move(*loaded)).context(listed.origin));
    } else {
      off_fields_[plugin.name()] = plugin.name();
    }
  }
  return {};
}

Status PluginSet::add(const std::string& name, const PluginConfig& config,
                      const Services& services) {
  const auto blame = [&](const Status& status) {
    return config.origin.empty() ? status : status.context(config.origin);
  };
  auto loaded = Plugin::load(config, services);
  RAYENV_TRY(blame(loaded.status()));
  auto& plugin = *loaded;
  if (!is_name_of(name, *plugin)) {
    return blame(
        error(plugin->file() + " is the plugin '" + plugin->name() + "', not '" + name + "'")
            .hint("configure the plugin under its own name"));
  }
  return start(std::move(plugin));
}

Status PluginSet::start(std::unique_ptr<Plugin> plugin) {
  // A Python plugin takes over a bundled field of the same name, which the plugin may predate.
  for (const auto& other : plugins_) {
    if (other->is_python() && plugin->config().source == kBundled) {
      plugin->drop_field(other->name());
    }
    if (plugin->is_python() && other->config().source == kBundled) {
      other->drop_field(plugin->name());
    }
  }
  for (const auto& field : plugin->fields()) {
    if (const auto* other = serving(field)) {
      return error("the plugins " + other->name() + " and " + plugin->name() +
                   " both serve the field '" + field + "'")
          .hint("switch off either plugin with RAY_RUNTIME_ENV_PLUGIN_<NAME>=off");
    }
  }
  RAYENV_TRY(plugin->start());
  plugins_.push_back(std::move(plugin));
  return {};
}

const Plugin* PluginSet::named(const std::string& name) const {
  for (const auto& plugin : plugins_) {
    if (plugin->name() == name) return plugin.get();
  }
  return nullptr;
}

const Plugin* PluginSet::serving(const std::string& field) const {
  for (const auto& plugin : plugins_) {
    if (contains(plugin->fields(), field)) return plugin.get();
  }
  return nullptr;
}

std::string PluginSet::switched_off(const std::string& field) const {
  const auto off = off_fields_.find(field);
  return off == off_fields_.end() ? "" : off->second;
}

}  // namespace rayenv::agent
