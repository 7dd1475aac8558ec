// The `rayenv` command.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>

#include "agent/base/c_strings.h"
#include "agent/cli/reports.h"

namespace rayenv::agent {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

int fail(const Status& status) {
  std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
  return kExitFailure;
}

// `ray start` is Python, so this is too. The command that pip installs goes there directly.
int start_node(int argc, char** argv) {
  Strings command{"python3", "-m", "rayenv"};
  command.insert(command.end(), argv + 1, argv + argc);
  ::execvp(command[0].c_str(), c_strings(command).data());
  return fail(system_error("cannot run python3"));
}

int run(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "start") return start_node(argc, argv);

  CLI::App app("A runtime-env agent for Ray, with plugins and per-worker limits.", "rayenv");
  app.set_version_flag("--version", "rayenv " RAYENV_VERSION);
  app.require_subcommand(0, 1);
  app.add_subcommand("start", "Start a Ray node with rayenv. Takes the flags of `ray start`.");
  NodeSelector selector;
  bool json = false;
  const auto add_report = [&](const std::string& name, const std::string& purpose) {
    auto* command = app.add_subcommand(name, purpose);
    command->add_option("--address", selector.address,
                        "The cluster's HOST:PORT, if several run here");
    command->add_option("--node-id", selector.node_id, "The node's id, or its start");
    command->add_flag("--json", json, "Print JSON");
    command->footer("Example: rayenv " + name + " --address 127.0.0.1:6379 --json");
    return command;
  };
  const auto* status = add_report("status", "Show a node's plugins, environments and workers.");
  add_report("plugins", "List the plugins in the order in which they run.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& problem) {
    return app.exit(problem) == 0 ? 0 : kExitUsage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kExitUsage;
  }

  const auto report =
      status->parsed() ? status_report(selector, json) : plugins_report(selector, json);
  if (!report.ok()) return fail(report.status());
  return write_all(STDOUT_FILENO, *report) ? 0 : fail(system_error("cannot write the report"));
}

}  // namespace
}  // namespace rayenv::agent

int main(int argc, char** argv) { return rayenv::agent::run(argc, argv); }
