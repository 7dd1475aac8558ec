#include "agent/config/config.h"

#include <charconv>

#include "agent/config/ray_variables.h"
#include "agent/config/values.h"
#include "agent/config/yaml_document.h"

namespace rayenv::agent {
namespace {

constexpr std::string_view kPluginPrefix = "RAY_RUNTIME_ENV_PLUGIN_";

// Returns a string as it is, and any other value as JSON.
std::string text_of(const Value& value) {
  return value.string().value_or(to_json_text(value.json()));
}

std::optional<bool> read_switch(const std::string& text) {
  const auto word = to_lower(std::string(trim(text)));
  if (contains({"on", "1", "true", "yes"}, word)) return true;
  if (contains({"off", "0", "false", "no"}, word)) return false;
  return std::nullopt;
}

// `load` is on, off, a Python class, or the path of a .so, which is relative to `base`.
Status choose_plugin(PluginConfig& plugin, const std::string& load, const fs::path& base,
                     const Environ& variables) {
  if (const auto enabled = read_switch(load)) {
    plugin.enabled = enabled;
  } else if (load.find('/') != std::string::npos || trim(load).ends_with(".so") ||
             load.starts_with('$')) {
    RAYENV_ASSIGN(path, expand_path(load, variables));
    plugin.enabled = true;
    plugin.path = (base / path).lexically_normal();
    plugin.python_class.clear();
  } else if (load.find_first_of(".:") != std::string::npos) {
    plugin.enabled = true;
    plugin.path.clear();
    plugin.python_class = trim(load);
  } else {
    return error("'" + load + "' is not on, off, the path of a .so or a Python class")
        .hint("write a class as package.module.Class");
  }
  return {};
}

// Parses a dashboard setting: on, off, PORT or HOST:PORT.
Result<DashboardSettings> read_dashboard(const std::string& name, const std::string& given) {
  if (const auto enabled = read_switch(given)) return DashboardSettings{*enabled};
  DashboardSettings settings;
  auto port = trim(given);
  if (const auto colon = port.rfind(':'); colon != std::string_view::npos) {
    settings.host = port.substr(0, colon);
    std::erase_if(settings.host, [](char c) { return c == '[' || c == ']'; });
    port.remove_prefix(colon + 1);
  }
  const auto parsed = std::from_chars(port.begin(), port.end(), settings.port);
  const bool is_host = !settings.host.empty() && settings.host.find('/') == std::string::npos;
  if (parsed.ec == std::errc() && parsed.ptr == port.end() && is_host) return settings;
  return error(name + " cannot be '" + given + "'")
      .hint("write on, off, a port up to 65535, or HOST:PORT such as 0.0.0.0:9477");
}

Result<uint64_t> read_cache_size(const Value& value) {
  RAYENV_TRY(value.size_bytes().status());
  auto size_bytes = parse_cache_size(text_of(value));
  return size_bytes.ok() ? size_bytes : size_bytes.status().context(value.path());
}

// Expands a path. An error starts with `name`, the name of the setting or the variable.
Result<fs::path> read_path(const std::string& name, const std::string& text,
                           const Environ& variables) {
  auto path = expand_path(text, variables);
  return path.ok() ? path : path.status().context(name);
}

class FileReader {
 public:
  FileReader(const YamlDocument& file, const Environ& variables, Config& config)
      : file_(file), variables_(variables), config_(config) {}

  Status read() {
    const Value root(file_.json(), "");
    if (!root.present()) return {};
    RAYENV_TRY(check_keys(root, {"cache_dir", "dashboard", "log_level", "plugins", "store_size",
                                 "unknown_fields", "warm_start", "worker_hook_timeout_seconds"}));
    RAYENV_ASSIGN(keys, root.keys());
    for (const auto& key : keys) {
      if (key == "plugins" || !root[key].present()) continue;
      RAYENV_TRY(key == "warm_start" ? read_warm_start(root[key])
                                     : at(root[key], read_setting(root[key])));
    }
    const auto plugins = root["plugins"];
    if (!plugins.present()) return {};
    RAYENV_TRY(at(plugins, plugins.keys().status()));
    for (const auto& name : plugins.keys().value_or({})) {
      RAYENV_TRY(read_plugin(plugins[name], config_.plugins[to_lower(name)]));
    }
    return {};
  }

 private:
  Status at(const Value& value, const Status& status) const {
    return status.context(file_.place(value.path()));
  }

  Status check_keys(const Value& section, const Strings& known) const {
    const auto keys = section.keys();
    if (!keys.ok()) {
      return at(section, section.path().empty() ? error("the file must hold 'key: value' lines")
                                                : keys.status());
    }
    for (const auto& key : *keys) {
      if (contains(known, key)) continue;
      return at(section[key],
                error("unknown key '" + section[key].path() + "'").hint(suggest(key, known)));
    }
    return {};
  }

  Status read_setting(const Value& value) {
    const auto& key = value.path();
    if (key == "log_level") {
      return assign(config_.log_level, value.choice({"debug", "info", "warning", "error"}));
    }
    if (key == "unknown_fields") {
      RAYENV_ASSIGN(index, value.choice({"notice", "error"}));
      config_.unknown_fields_fail = index == 1;
      return {};
    }
    if (key == "worker_hook_timeout_seconds") {
      return assign(config_.worker_hook_timeout, value.integer(1, 3600));
    }
    if (key == "dashboard") return assign(config_.dashboard, read_dashboard(key, text_of(value)));
    if (key == "store_size") return assign(config_.store_size_bytes, read_cache_size(value));
    RAYENV_ASSIGN(text, value.string());
    RAYENV_ASSIGN(folder, read_path(key, text, variables_));
    if (!folder.empty()) config_.cache_dir = file_.folder() / folder;
    return {};
  }

  Status read_warm_start(const Value& section) {
    if (section.json().is_boolean()) return assign(config_.warm_start.enabled, section.boolean());
    const Strings keys{"enabled", "idle_seconds", "max_memory", "max_templates", "preload"};
    RAYENV_TRY(check_keys(section, keys));
    for (const auto& key : keys) {
      if (section[key].present())
        RAYENV_TRY(at(section[key], read_warm_setting(key, section[key])));
    }
    return {};
  }

  Status read_warm_setting(const std::string& key, const Value& value) {
    auto& settings = config_.warm_start;
    if (key == "enabled") return assign(settings.enabled, value.boolean());
    if (key == "idle_seconds") return assign(settings.idle_time, value.integer(1, 31'536'000));
    if (key == "max_memory") return assign(settings.max_memory_bytes, read_cache_size(value));
    if (key == "preload") return assign(settings.preload, PreloadSetting::read(value));
    return assign(settings.max_templates, value.integer(1, 1000));
  }

  Status read_plugin(const Value& section, PluginConfig& plugin) const {
    plugin.origin = plugin.options_place = file_.place(section.path());
    if (!section.present()) return {};
    RAYENV_TRY(check_keys(section, {"in_process", "load", "options", "priority"}));
    if (const auto load = section["load"]; load.present()) {
      const auto status = choose_plugin(plugin, text_of(load), file_.folder(), variables_);
      RAYENV_TRY(at(load, status.context(load.path())));
    }
    if (const auto in_process = section["in_process"]; in_process.present()) {
      RAYENV_TRY(at(in_process, assign(plugin.in_process, in_process.boolean())));
    }
    if (const auto priority = section["priority"]; priority.present()) {
      RAYENV_TRY(at(priority, assign(plugin.priority, priority.integer(0, 100))));
    }
    if (const auto options = section["options"]; options.present()) {
      const auto names = options.keys();
      RAYENV_TRY(at(options, names.status()));
      plugin.options = to_json_text(options.json());
      plugin.options_place = file_.place(options.path());
      for (const auto& name : *names)
        plugin.option_places[name] = file_.place(options[name].path());
    }
    return {};
  }

  const YamlDocument& file_;
  const Environ& variables_;
  Config& config_;
};

Status read_variables(const Environ& variables, Config& config) {
  std::error_code ignored;
  const auto here = fs::current_path(ignored);
  if (const auto text = lookup(variables, "RAYENV_CACHE_DIR"); !trim(text).empty()) {
    RAYENV_ASSIGN(folder, read_path("RAYENV_CACHE_DIR", text, variables));
    config.cache_dir = here / folder;
  }
  if (const auto word = lookup(variables, "RAYENV_WARM_START"); !trim(word).empty()) {
    const auto enabled = read_switch(word);
    if (!enabled)
      return error("RAYENV_WARM_START cannot be '" + word + "'").hint("set it to 1 or 0");
    config.warm_start.enabled = *enabled;
  }
  if (const auto text = lookup(variables, "RAYENV_DASHBOARD"); !trim(text).empty()) {
    RAYENV_TRY(assign(config.dashboard, read_dashboard("RAYENV_DASHBOARD", text)));
  }
  RAYENV_TRY(read_ray_variables(variables, config));
  for (const auto& [variable, value] : variables) {
    if (!variable.starts_with(kPluginPrefix) || value.empty()) continue;
    const auto name = to_lower(variable.substr(kPluginPrefix.size()));
    if (name == "schemas") continue;  // RAY_RUNTIME_ENV_PLUGIN_SCHEMAS is Ray's own variable.
    auto& plugin = config.plugins[name];
    plugin.origin = variable;
    RAYENV_TRY(choose_plugin(plugin, value, here, variables).context(variable));
  }
  return {};
}

}  // namespace

Result<Config> Config::load(const Environ& variables, const std::optional<Strings>& only_plugins) {
  Config config;
  if (const auto text = lookup(variables, "RAYENV_CONFIG"); !trim(text).empty()) {
    RAYENV_ASSIGN(path, read_path("RAYENV_CONFIG", text, variables));
    const auto file = YamlDocument::read(path);
    RAYENV_TRY(file.status().code() == RAYENV_NOT_FOUND ? file.status().context("RAYENV_CONFIG")
                                                        : file.status());
    RAYENV_TRY(FileReader(*file, variables, config).read());
  }
  RAYENV_TRY(read_variables(variables, config));
  if (only_plugins) {
    config.bundled_plugins_on = false;
    for (auto& [name, plugin] : config.plugins) plugin.enabled = false;
    for (const auto& name : *only_plugins) {
      auto& plugin = config.plugins[to_lower(std::string(trim(name)))];
      plugin.enabled = true;
      if (plugin.path.empty() && plugin.python_class.empty())
        plugin.origin = "--runtime-env-plugins";
    }
  }
  return config;
}

}  // namespace rayenv::agent
