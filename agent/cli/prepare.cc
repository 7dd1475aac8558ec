#include "agent/cli/prepare.h"

#include <poll.h>

#include "agent/base/folders.h"
#include "agent/base/installation.h"
#include "agent/cli/progress.h"
#include "agent/cli/python.h"
#include "agent/cli/table.h"
#include "agent/env/env.h"
#include "agent/node/plugin_runtime.h"

namespace rayenv::agent {
namespace {

constexpr int kTickMilliseconds = 100;

Result<std::string> read_env_file(const std::string& file) {
  constexpr uintmax_t kLargestFile = 1 << 20;
  std::error_code unknown;
  if (const auto size = fs::file_size(file, unknown); !unknown && size > kLargestFile) {
    return error(file + " is larger than the limit of 1MiB");
  }
  return read_file(file);
}

// Uses Ray to read the file, validate the env and convert it to the form that a driver would send.
Result<Json> load_env_as_driver(const std::string& file, const fs::path& scratch,
                                const std::stop_token& stop) {
  // Python gets a copy, since the file may be a pipe that only this process has.
  RAYENV_ASSIGN(content, read_env_file(file));
  RAYENV_TRY(write_file(scratch / "env", content));
  std::string output;
  RAYENV_TRY(run_process(
      {{own_python(), installation_root() / "_cli/prepare.py", scratch, file}, node_environ(), {}},
      stop, [](std::string_view) {}, &output));
  RAYENV_ASSIGN(text, read_file(scratch / "answer.json"));
  auto answer = Json::parse(text, nullptr, false);
  // Python's JSON allows the two forms below, but standard JSON does not.
  if (!answer.is_object()) {
    return error(file + ": a value is NaN or infinite, or has half of a \\uD83D\\uDE80 pair")
        .hint("put the number in quotes, or write the character itself");
  }
  if (!answer.contains("error")) return answer;
  Redactor redact;
  redact.add_urls(answer.value("text", ""));
  for (const auto& [name, value] : answer["variables"].items()) {
    redact.add(name, value.get<std::string>());
  }
  return error(redact(answer["error"].get<std::string>()));
}

class Preparation {
 public:
  Preparation(std::string file, bool as_json, fs::path scratch)
      : file_(std::move(file)), as_json_(as_json), scratch_(std::move(scratch)) {}
  Preparation(const Preparation&) = delete;
  Preparation& operator=(const Preparation&) = delete;
  ~Preparation() { (void)remove_tree(scratch_); }

  Result<std::string> run() {
    const auto signals = take_stop_signals();
    const std::jthread ticker([&](const std::stop_token& over) {
      for (pollfd event{signals.get(), POLLIN, 0}; !over.stop_requested(); progress_.tick()) {
        if (::poll(&event, 1, kTickMilliseconds) <= 0) continue;
        stop_.request_stop();
        event.fd = -1;
      }
    });
    auto report = read_and_build();
    progress_.end(report.ok());
    return report;
  }

 private:
  Result<std::string> read_and_build() {
    RAYENV_ASSIGN(config, Config::load(node_environ(), std::nullopt));
    RAYENV_ASSIGN(cache_dir, find_cache_dir(config, {}));
    progress_.begin("reading");
    RAYENV_ASSIGN(answer, load_env_as_driver(file_, scratch_, stop_.get_token()));
    auto settings = offline_settings(cache_dir, own_python(), installed_plugins());
    settings.facts[RAYENV_FACT_NODE_PYTHON_VERSION] = answer["python_version"];
    settings.facts[RAYENV_FACT_NODE_RAY_VERSION] = answer["ray_version"];
    settings.facts[RAYENV_FACT_NODE_SESSION_DIR] = scratch_;
    settings.mounts.push_back({"", RAYENV_EDIT_MOUNT, 0, "", scratch_});
    PluginRuntime node(config, settings);
    RAYENV_TRY(node.load_plugins());

    RAYENV_ASSIGN(spec, EnvSpec::parse(to_json_text(answer["env"])));
    // Reject unknown fields. A typo in a field's name would otherwise show only as a slow first
    // job.
    const FieldRules rules{answer["ray_fields"], true};
    const auto plan = plan_env(spec, node.plugins(), rules);
    RAYENV_TRY(plan.status().context(file_));
    Env env{spec, plan->steps, {}, {}};
    const auto status = build(env, node, rules);
    Strings paths;
    for (const auto& lease : env.scope.leases) paths.push_back(lease->path());
    env.destroy();
    RAYENV_TRY(status);
    RAYENV_TRY(check_kept(paths, node, config, cache_dir));
    return describe(paths, env.scope.outlasts_cluster, cache_dir);
  }

  Status build(Env& env, PluginRuntime& node, const FieldRules& rules) {
    const auto output = std::make_shared<JobLog>();
    output->divert([&](Level level, std::string_view line) {
      if (level == Level::kInfo) progress_.output(line);
      if (level > Level::kInfo) progress_.notice(line);
    });
    RAYENV_TRY(env.build({.stop = stop_.get_token(), .log = output}, node.plugins(), rules,
                         [&](const std::string& plugin) { progress_.begin(plugin); }));
    progress_.begin("compiling");
    while (!node.idle_work().wait_until_done(std::chrono::milliseconds(kTickMilliseconds))) {
      if (stop_.stop_requested()) return {RAYENV_CANCELLED, "cancelled"};
    }
    return {};
  }

  static Status check_kept(const Strings& paths, PluginRuntime& node, const Config& config,
                           const fs::path& cache_dir) {
    node.stop();
    sweep_store(store_root(cache_dir), store_sizes(config),
                [&](const Stored& entry) { node.run_evict_hook(entry); });
    const auto is_there = [](const std::string& path) { return ::access(path.c_str(), F_OK) == 0; };
    if (std::ranges::all_of(paths, is_there)) return {};
    return error("the env does not fit in the store, and has been evicted")
        .hint("raise store_size in the node's configuration, which is now " +
              format_size(config.store_size_bytes));
  }

  Result<std::string> describe(const Strings& paths, bool is_pinned,
                               const fs::path& cache_dir) const {
    const auto seconds = in_seconds(Clock::now() - began_);
    if (as_json_) {
      return pretty_json(Json{{"cache_dir", cache_dir.native()},
                              {"entries", paths},
                              {"pinned", is_pinned},
                              {"seconds", seconds}});
    }
    if (paths.empty()) return file_ + " has nothing that needs preparing.\n";
    return "Prepared " + file_ + " in " + cache_dir.string() + ", in " + format_number(seconds, 1) +
           " s.\n" +
           (is_pinned ? ""
                      : "Not every requirement is pinned, so a cluster will resolve the env again "
                        "and reuse only "
                        "its packages.\nhint: give each requirement an exact version, as in "
                        "name==1.2.3\n");
  }

  const std::string file_;
  const bool as_json_;
  const fs::path scratch_;
  const Clock::time_point began_ = Clock::now();
  Progress progress_;
  std::stop_source stop_;
};

}  // namespace

Result<std::string> prepare_env(const std::string& file, bool json) {
  const auto temp = lookup(node_environ(), "TMPDIR");
  std::string scratch = (temp.starts_with('/') ? temp : "/tmp") + "/rayenv-prepare.XXXXXX";
  if (::mkdtemp(scratch.data()) == nullptr) return system_error("cannot make " + scratch);
  return Preparation(file, json, scratch).run();
}

}  // namespace rayenv::agent
