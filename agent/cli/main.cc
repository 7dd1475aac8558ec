// The `rayenv` command.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <cstdio>

#include "agent/base/c_strings.h"
#include "agent/base/installation.h"
#include "agent/check/checks.h"
#include "agent/cli/cache.h"
#include "agent/cli/cluster.h"
#include "agent/cli/doctor.h"
#include "agent/cli/logs.h"
#include "agent/cli/prepare.h"
#include "agent/cli/reports.h"
#include "agent/cli/stop.h"

namespace rayenv::agent {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

// Each overload of conclude prints a command's outcome, and returns the exit code.
int conclude(const Status& status) {
  if (!status.ok()) std::fprintf(stderr, "rayenv: %s\n", status.message().c_str());
  return status.ok() ? 0 : kExitFailure;
}

int conclude(const Result<std::string>& text) {
  if (!text.ok()) return conclude(text.status());
  std::signal(SIGPIPE, SIG_DFL);  // Python ignores SIGPIPE, but `| head` should end this quietly.
  return write_all(STDOUT_FILENO, *text) ? 0 : conclude(system_error("cannot write the report"));
}

int conclude(const Result<CheckReport>& report) {
  if (!report.ok()) return conclude(report.status());
  return conclude(report->text) == 0 && report->passed ? 0 : kExitFailure;
}

// Runs a command that needs Ray in Python. The `rayenv` script that pip installs runs these
// commands directly, without this program.
int run_in_python(int argc, char** argv) {
  Strings command{"python3", "-m", "rayenv"};
  command.insert(command.end(), argv + 1, argv + argc);
  ::execvp(command[0].c_str(), c_strings(command).data());
  return conclude(system_error("cannot run python3"));
}

class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", "rayenv " RAYENV_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer("Example: rayenv start --head && rayenv status");
    add_node_commands();
    add_store_commands();
    add_plugin_kit();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& problem) {
      return app_.exit(problem) == 0 ? 0 : kExitUsage;
    }
    // RAY_ADDRESS may also hold "auto", or the URL of Ray Client or of Ray's dashboard. Avoid
    // node_environ() here, because it would cache the variables before a command has set its own.
    const char* variable = std::getenv("RAY_ADDRESS");
    const std::string usual = variable != nullptr ? variable : "";
    if (selector_.address.empty() && selector_.node_id.empty() &&
        usual.find(':') != std::string::npos && usual.find("://") == std::string::npos) {
      selector_.address = usual;
    }
    const CLI::App* chosen = &app_;
    while (!chosen->get_subcommands().empty()) chosen = chosen->get_subcommands().front();
    if (actions_[chosen]) return actions_[chosen]();
    std::fputs(chosen->help().c_str(), stderr);
    return kExitUsage;
  }

 private:
  using Action = std::function<int()>;

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& purpose,
                const std::string& example, Action action = {}) {
    auto* command = parent.add_subcommand(name, purpose);
    command->footer("Example: " + example);
    actions_[command] = std::move(action);
    return *command;
  }

  CLI::App& with_json(CLI::App& command) {
    command.add_flag("--json", json_, "Print JSON");
    return command;
  }

  CLI::App& for_node(CLI::App& command) {
    command.add_option("--address", selector_.address,
                       "The cluster's HOST:PORT. By default RAY_ADDRESS, or the only one here");
    command.add_option("--node-id", selector_.node_id, "The node's id, or a prefix of it");
    return command;
  }

  void add_node_commands() {
    add(app_, "start", "Start a Ray node with rayenv. Takes the flags of `ray start`.",
        "rayenv start --head");

    auto& stop =
        for_node(add(app_, "stop", "Stop one node, and leave this machine's others running.",
                     "rayenv stop --address 127.0.0.1:6379",
                     [this] { return conclude(stop_node(selector_, dry_run_)); }));
    stop.add_flag("--dry-run", dry_run_, "Only list its processes");
    for (const char* option : {"--address", "--node-id"}) {
      // Reject an empty value, such as a script's unset variable, which would match any node.
      stop.get_option(option)->check([](const std::string& text) {
        return text.empty() || text.starts_with("--") ? "the option has no value" : "";
      });
    }

    const auto status = [this] {
      return cluster_ ? conclude(cluster_report(selector_, json_))
                      : conclude(status_report(selector_, json_));
    };
    with_json(for_node(add(app_, "status", "Show a node's plugins, environments and workers.",
                           "rayenv status --cluster", status)))
        .add_flag("--cluster", cluster_, "Show every node, and name those that run without rayenv");

    auto& logs =
        for_node(add(app_, "logs", "Print a job's or an env's setup, and follow it to its end.",
                     "rayenv logs 01000000",
                     [this] { return conclude(print_logs(selector_, to_lower(id_), follow_)); }));
    logs.add_option("id", id_,
                    "A job's id or the start of an env's, as in `rayenv status`. By default, all");
    logs.add_flag("-f,--follow", follow_, "Wait for later setups too, until the node stops");

    with_json(
        for_node(add(app_, "info", "Print what a driver needs to join a node, for a shell's eval.",
                     "eval \"$(rayenv info --address 127.0.0.1:6379)\"",
                     [this] { return conclude(info_report(selector_, json_)); })));
    with_json(add(app_, "doctor", "Check whether a node would work here, and say what to fix.",
                  "RAYENV_CONFIG=node.yaml rayenv doctor",
                  [this] { return conclude(examine(json_)); }));
    with_json(for_node(add(app_, "plugins", "List the plugins in the order in which they run.",
                           "rayenv plugins --json",
                           [this] { return conclude(plugins_report(selector_, json_)); })));
  }

  void add_store_commands() {
    with_json(add(app_, "prepare", "Build an env into the store, with no cluster.",
                  "RAYENV_CACHE_DIR=/var/cache/rayenv rayenv prepare env.yaml",
                  [this] { return conclude(prepare_env(file_, json_)); }))
        .add_option("file", file_, "A runtime_env, in YAML or JSON")
        ->required();

    const auto list = [this] { return conclude(list_cache(json_)); };
    auto& cache = with_json(add(app_, "cache", "List, prune or verify the store.",
                                "rayenv cache prune --keep 2Gi", list));
    cache.require_subcommand(0, 1);
    with_json(add(cache, "list", "List what it holds, the latest used first. The default.",
                  "rayenv cache list --json", list));
    with_json(add(cache, "prune", "Remove what is not in use, the oldest first.",
                  "rayenv cache prune --keep 2Gi",
                  [this] { return conclude(prune_cache(keep_, json_)); }))
        .add_option("--keep", keep_, "Stop at this size, such as 2Gi");
    with_json(add(cache, "verify", "Read every file, and drop the entries that have changed.",
                  "rayenv cache verify", [this] { return conclude(verify_cache(json_)); }));
  }

  void add_plugin_kit() {
    auto& kit =
        add(app_, "plugin", "Write and check a plugin of your own.", "rayenv plugin new my_plugin");
    kit.require_subcommand(0, 1);
    add(kit, "new", "Write a small working plugin, with a test, in the folder NAME.",
        "rayenv plugin new my_plugin");
    add(kit, "sdk", "Print the folder of the headers and the CMake package.",
        "cmake -B build -DCMAKE_PREFIX_PATH=\"$(rayenv plugin sdk)\"",
        [] { return conclude(installation_root().string() + "\n"); });
    auto& check =
        add(kit, "check",
            "Try a built plugin against the rules, with no Ray. Its hooks really run, as you.",
            "rayenv plugin check build/my_plugin.so",
            [this] { return conclude(check_plugin(check_, json_)); });
    check.add_option("file", check_.file, "The plugin's .so")->required();
    check.add_option(
        "--runtime-env", check_.runtime_env,
        "Its fields, as JSON. By default its schema's first example, or an empty dict");
    check.add_option("--options", check_.options, "The operator's options for it, as JSON");
    with_json(check);
  }

  CLI::App app_{"A runtime-env agent for Ray, with plugins and per-worker limits.", "rayenv"};
  std::map<const CLI::App*, Action> actions_;
  NodeSelector selector_;
  CheckRequest check_;
  std::string id_;
  std::string file_;
  std::string keep_ = "0";
  bool json_ = false;
  bool dry_run_ = false;
  bool cluster_ = false;
  bool follow_ = false;
};

int run(int argc, char** argv) {
  const auto first_words = join({argv + 1, argv + std::min(argc, 3)}, " ") + " ";
  const bool needs_python = first_words.starts_with("start ") || first_words == "plugin new ";
  return needs_python ? run_in_python(argc, argv) : Commands().run(argc, argv);
}

}  // namespace
}  // namespace rayenv::agent

int main(int argc, char** argv) { return rayenv::agent::run(argc, argv); }
