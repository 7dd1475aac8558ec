// The command line of rayenv-agent: Ray's flags for its own agent, and a few from the Python
// package.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

struct Flags {
  // Ignores unknown flags, since a later version of Ray may add some.
  static Result<Flags> parse(int argc, char** argv);

  // Ray's flags.
  std::string node_id;
  std::string cluster_id;
  std::string node_address;
  uint16_t port = 0;
  std::string gcs_address;
  std::string session_dir;
  std::string resources_dir;
  std::string log_dir;
  std::string temp_dir;
  std::string log_filename = "runtime_env_agent.log";
  size_t rotate_bytes = 0;
  size_t backup_count = 0;
  std::string stdout_file;
  std::string stderr_file;

  // rayenv's flags.
  bool check = false;  // Load everything, write a ListPluginsReply to check_output, and exit.
  std::string check_output;
  bool diagnose = false;  // With `check`: write the plugins' findings to check_output instead.
  std::string socket_dir;
  std::string python = "python3";
  std::string python_version;
  std::string installed_plugins;
  std::string ray_version;
  std::string ray_jars_dir;
  bool token_auth = false;
  Strings ray_fields;
  std::optional<Strings> only_plugins;
};

}  // namespace rayenv::agent
