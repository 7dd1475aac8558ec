#include "agent/host/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace rayenv::agent {

Result<Flags> Flags::parse(int argc, char** argv) {
  Flags flags;
  CLI::App app;
  app.allow_extras();
  app.set_help_flag();
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  const std::initializer_list<std::pair<const char*, std::string*>> required{
      {"--node-id", &flags.node_id},         {"--node-ip-address", &flags.node_address},
      {"--gcs-address", &flags.gcs_address}, {"--session-dir", &flags.session_dir},
      {"--log-dir", &flags.log_dir},         {"--temp-dir", &flags.temp_dir},
      {"--socket-dir", &flags.socket_dir}};
  for (const auto& [name, value] : required) app.add_option(name, *value);
  app.add_option("--cluster-id-hex", flags.cluster_id);
  app.add_option("--runtime-env-agent-port", flags.port);
  app.add_option("--logging-filename", flags.log_filename);
  app.add_option("--logging-rotate-bytes", flags.rotate_bytes);
  app.add_option("--logging-rotate-backup-count", flags.backup_count);
  app.add_option("--runtime-env-dir", flags.resources_dir);
  app.add_option("--stdout-filepath", flags.stdout_file);
  app.add_option("--stderr-filepath", flags.stderr_file);
  app.add_flag("--check", flags.check);
  app.add_flag("--diagnose", flags.diagnose);
  app.add_option("--check-output", flags.check_output);
  app.add_option("--python", flags.python);
  app.add_option("--python-version", flags.python_version);
  app.add_option("--installed-plugins", flags.installed_plugins);
  app.add_option("--ray-version", flags.ray_version);
  app.add_option("--ray-jars-dir", flags.ray_jars_dir);
  app.add_flag("--token-auth", flags.token_auth);
  std::string ray_fields;
  app.add_option("--ray-fields", ray_fields);
  std::string plugins;
  const auto* plugins_option = app.add_option("--runtime-env-plugins", plugins);

  // CLI11 would take the next argument as the value of `--name=`, so pass the empty value as an
  // argument of its own.
  Strings reversed;
  for (int i = argc - 1; i > 0; --i) {
    std::string arg = argv[i];
    if (arg.starts_with("--") && arg.find('=') == arg.size() - 1) {
      reversed.emplace_back();
      arg.pop_back();
    }
    reversed.push_back(arg);
  }
  try {
    app.parse(reversed);
  } catch (const CLI::ParseError& problem) {
    return error(problem.what());
  }
  flags.ray_fields = split(ray_fields, ',');
  if (plugins_option->count() > 0) flags.only_plugins = split(plugins, ',');
  for (const auto& [name, value] : required) {
    if (flags.check || !value->empty()) continue;
    return error(std::string(name) + " is missing")
        .hint("Ray starts this program; use `rayenv start`");
  }
  return flags;
}

}  // namespace rayenv::agent
