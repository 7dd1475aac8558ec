// The `rayenv` command.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdio>

#include "agent/base/c_strings.h"
#include "agent/base/installation.h"
#include "agent/check/checks.h"
#include "agent/cli/cache.h"
#include "agent/cli/info.h"
#include "agent/cli/prepare.h"
#include "agent/cli/reports.h"
#include "agent/cli/stop.h"

namespace rayenv::agent {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

int fail(const Status& status) {
  std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
  return kExitFailure;
}

int print(const std::string& text) {
  return write_all(STDOUT_FILENO, text) ? 0 : fail(system_error("cannot write the report"));
}

int conclude(const Result<CheckReport>& report) {
  if (!report.ok()) return fail(report.status());
  return print(report->text) == 0 && report->passed ? 0 : kExitFailure;
}

// For the commands that need Ray. The one that pip installs goes there directly.
int run_in_python(int argc, char** argv) {
  Strings command{"python3", "-m", "rayenv"};
  command.insert(command.end(), argv + 1, argv + argc);
  ::execvp(command[0].c_str(), c_strings(command).data());
  return fail(system_error("cannot run python3"));
}

int run(int argc, char** argv) {
  const auto first_words = join({argv + 1, argv + std::min(argc, 3)}, " ") + " ";
  if (first_words.starts_with("start ") || first_words == "plugin new ")
    return run_in_python(argc, argv);

  CLI::App app("A runtime-env agent for Ray, with plugins and per-worker limits.", "rayenv");
  app.set_version_flag("--version", "rayenv " RAYENV_VERSION);
  app.require_subcommand(0, 1);
  app.add_subcommand("start", "Start a Ray node with rayenv. Takes the flags of `ray start`.");
  NodeSelector selector;
  bool json = false;
  const auto add_for_node = [&](const std::string& name, const std::string& purpose) {
    auto* command = app.add_subcommand(name, purpose);
    command->add_option("--address", selector.address,
                        "The cluster's HOST:PORT, if several run here");
    command->add_option("--node-id", selector.node_id, "The node's id, or its start");
    return command;
  };
  bool dry_run = false;
  auto* stop = add_for_node("stop", "Stop one node, and leave this machine's others running.");
  for (const char* option :
       {"--address", "--node-id"}) {  // A script's unset variable is no choice.
    stop->get_option(option)->check([](const std::string& text) {
      return text.empty() || text.starts_with("--") ? "it has no value" : "";
    });
  }
  stop->add_flag("--dry-run", dry_run, "Only list its processes");
  stop->footer("Example: rayenv stop --address 127.0.0.1:6379");
  const auto add_report = [&](const std::string& name, const std::string& purpose) {
    auto* command = add_for_node(name, purpose);
    command->add_flag("--json", json, "Print JSON");
    command->footer("Example: rayenv " + name + " --address 127.0.0.1:6379 --json");
    return command;
  };
  const auto* status = add_report("status", "Show a node's plugins, environments and workers.");
  const auto* info =
      add_report("info", "Print what a driver needs to join a node, for a shell's eval.");
  add_report("plugins", "List the plugins in the order in which they run.");
  PrepareRequest preparation;
  auto* prepare = app.add_subcommand("prepare", "Build an env into the store, with no cluster.");
  prepare->add_option("file", preparation.file, "A runtime_env, in YAML or JSON")->required();
  prepare->add_flag("--json", preparation.json, "Print JSON at the end");
  prepare->footer("Example: RAYENV_CACHE_DIR=/var/cache/rayenv rayenv prepare env.yaml");
  auto* cache = app.add_subcommand("cache", "List, prune or verify the store.");
  cache->require_subcommand(0, 1);
  cache->fallthrough();
  cache->add_flag("--json", json, "Print JSON");
  cache->footer("Example: rayenv cache prune --keep 2Gi");
  cache->add_subcommand("list", "List what it holds, the latest used first. The default.");
  std::string keep = "0";
  auto* prune = cache->add_subcommand("prune", "Remove what is not in use, the oldest first.");
  prune->add_option("--keep", keep, "Stop at this size, such as 2Gi");
  const auto* verify =
      cache->add_subcommand("verify", "Read every file, and drop the entries that have changed.");
  auto* kit = app.add_subcommand("plugin", "Write and check a plugin of your own.");
  kit->require_subcommand(1);
  kit->add_subcommand("new", "Write a small working plugin, with a test, in the folder NAME.");
  const auto* sdk =
      kit->add_subcommand("sdk", "Print the folder of the headers and the CMake package.");
  CheckRequest request;
  auto* check = kit->add_subcommand("check", "Try a built plugin against the rules, with no Ray.");
  check->add_option("file", request.file, "The plugin's .so")->required();
  check->add_option("--runtime-env", request.runtime_env,
                    "Its fields, as JSON. By default its schema's first example, or an empty dict");
  check->add_option("--options", request.options, "The operator's options for it, as JSON");
  check->add_flag("--json", request.json, "Print JSON");
  check->footer("The hooks really run, on this machine and as you.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& problem) {
    return app.exit(problem) == 0 ? 0 : kExitUsage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kExitUsage;
  }

  if (sdk->parsed()) return print(installation_root().string() + "\n");
  if (check->parsed()) return conclude(check_plugin(request));
  if (verify->parsed()) return conclude(verify_cache(json));
  const auto report = prepare->parsed()  ? prepare_env(preparation)
                      : prune->parsed()  ? prune_cache(keep, json)
                      : cache->parsed()  ? list_cache(json)
                      : stop->parsed()   ? stop_node(selector, dry_run)
                      : info->parsed()   ? info_report(selector, json)
                      : status->parsed() ? status_report(selector, json)
                                         : plugins_report(selector, json);
  return report.ok() ? print(*report) : fail(report.status());
}

}  // namespace
}  // namespace rayenv::agent

int main(int argc, char** argv) { return rayenv::agent::run(argc, argv); }
