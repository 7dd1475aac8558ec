#include "agent/check/checks.h"

#include <future>

#include "agent/base/folders.h"
#include "agent/check/harness.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;
using Life = Harness::Life;

constexpr int kThreads = 8;
constexpr auto kRepeatTime = 10s;
constexpr int64_t kLeakedBytesEach = 512;
constexpr int64_t kHeapNoiseBytes = 32768;

Status check_is_object(const std::string& text, const std::string& flag) {
  if (Json::parse(text, nullptr, false).is_object()) return {};
  return error(flag + " must be a JSON object").hint(R"(quote it for the shell: '{"NAME": 1}')");
}

// Returns the values of the worker's edits and facts.
Strings published(const Life& life) {
  Strings texts;
  for (const auto& edit : life.worker.edits.list()) {
    texts.push_back(edit.value);
    append(texts, edit.args);
  }
  for (const auto& [name, value] : life.worker.facts) texts.push_back(value);
  return texts;
}

// Returns the published values that are paths of existing files and contain the worker's id.
Strings files_of(const Life& life) {
  auto paths = published(life);
  std::erase_if(paths, [&](const std::string& path) {
    return !path.starts_with('/') || path.find(life.inputs.worker_id) == std::string::npos ||
           ::access(path.c_str(), F_OK) != 0;
  });
  return paths;
}

Status check_no_foreign_values(const Life& life) {
  for (const auto& text : published(life)) {
    const auto mark = text.find(Harness::kWorkerIdPrefix);
    if (mark == std::string::npos || text.substr(mark).starts_with(life.inputs.worker_id)) continue;
    return error("worker " + life.inputs.worker_id + " was given another worker's value: " + text);
  }
  return {};
}

class Suite {
 public:
  Suite(const fs::path& folder, CheckRequest request)
      : folder_(folder), request_(std::move(request)), harness_(folder) {}

  Status abi() {
    RAYENV_TRY(harness_.load(fs::absolute(request_.file), request_.options));
    auto extra = Library::exports(request_.file);
    std::erase_if(extra, [](const auto& name) { return !name.starts_with("_Z"); });
    if (!extra.empty()) {
      notes_.push_back(
          "the plugin exports " + std::to_string(extra.size()) +
          " C++ symbols, which may clash in the agent; build it with rayenv_add_plugin");
    }
    return {};
  }

  Status init() {
    auto& plugin = harness_.plugin();
    RAYENV_TRY(plugin.start().hint("if the plugin needs options, give them with --options"));
    RAYENV_ASSIGN(runner, plugin.runner());
    auto life = harness_.new_life();
    const auto diagnosis = harness_.call(Hook::kDiagnose, life);
    if (!runner->alive()) return diagnosis.hint("diagnose must return what it finds");
    RAYENV_TRY(runner->shut_down()
                   .context("in shutdown")
                   .hint("stop the plugin's threads, and free nothing twice"));
    RAYENV_TRY(plugin.runner().status().hint("init runs again after a trial start or a crash"));
    return choose_spec();
  }

  // This check runs early, because a hook that hangs would take much longer to detect in the
  // others.
  Status cancellation() {
    for (const auto hook : kStartHooks) {
      if (!harness_.plugin().has(hook)) continue;
      RAYENV_ASSIGN(runner, harness_.plugin().runner());
      auto life = harness_.new_life();
      const auto started = harness_.start(life, hook);
      const bool survived = runner->alive();
      const auto ended = harness_.end(life);
      // If the plugin also fails without being cancelled, leave that failure for the next check.
      const bool hung = !survived && runner->was_killed();
      if (!hung && !(survived && ended.ok()) && !repeat(1).ok()) return {};
      if (!survived) {
        return started.hint(
            runner->was_killed()
                ? "sleep with call.wait() and start commands with call.run(), and return their "
                  "errors"
                : "a hook must return its error; run the plugin under a debugger or a sanitizer");
      }
      RAYENV_TRY(ended.hint("a delete also follows a create that failed or was cancelled"));
    }
    return {};
  }

  Status lifetime() {
    auto life = harness_.new_life();
    const auto started = harness_.start(life);
    launch_ = Json::parse(life.worker.edits.describe({}));
    const auto ended = harness_.end(life);
    RAYENV_TRY(
        started.hint("the runtime_env was " + life.inputs.spec +
                     "; give another env with --runtime-env, or in the schema's \"examples\""));
    return ended.ok() ? check_gone(life) : ended;
  }

  Status bad_specs() {
    const auto& plugin = harness_.plugin();
    for (const auto& field : plugin.fields()) {
      if (!plugin.declarations().field_schemas.contains(field)) {
        notes_.push_back("the field " + field + " has no schema; declare one in field_schemas");
      }
      for (const char* junk : {"true", "-1", "\"\"", "[]", "[{}]", "{}", R"({"?": [null]})"}) {
        RAYENV_ASSIGN(runner, plugin.runner());
        auto life = harness_.new_life();
        life.inputs.spec = life.inputs.runtime_env = Json{{field, Json::parse(junk)}}.dump();
        const auto status = harness_.call(Hook::kValidate, life);
        if (runner->alive()) continue;
        return status.context("with " + life.inputs.spec)
            .hint("check a value's type before using it");
      }
    }
    return {};
  }

  Status repeated_delete() {
    constexpr const char* kHint =
        "work from the worker's id and the facts; succeed if nothing is left to delete";
    auto life = harness_.new_life();
    RAYENV_TRY(harness_.start(life));
    RAYENV_TRY(harness_.end(life));
    RAYENV_TRY(harness_.call(Hook::kDeleteForWorker, life).context("the second time").hint(kHint));

    auto never_created = harness_.new_life();
    RAYENV_TRY(harness_.call(Hook::kDeleteForWorker, never_created)
                   .context("for a worker whose create_for_worker did nothing")
                   .hint(kHint));

    auto orphan = harness_.new_life();
    RAYENV_TRY(harness_.start(orphan));
    RAYENV_ASSIGN(runner, harness_.plugin().runner());
    RAYENV_TRY(runner->shut_down());
    orphan.inputs.runtime_env.clear();
    orphan.inputs.pid = 0;
    const auto ended = harness_.end(orphan);
    return (ended.ok() ? check_gone(orphan) : ended).context("after a restart").hint(kHint);
  }

  Status concurrent_calls() {
    constexpr const char* kHint = "keep a worker's state in its facts, and lock whatever is shared";
    RAYENV_TRY(interleaved().hint(kHint));
    std::vector<std::future<Result<int>>> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads.push_back(std::async(std::launch::async, [this] { return repeat(10); }));
    }
    for (auto& thread : threads) RAYENV_TRY(thread.get().status().hint(kHint));
    return {};
  }

  Status leaks() {
    RAYENV_ASSIGN(runner, harness_.plugin().runner());
    RAYENV_TRY(repeat(10).status());
    RAYENV_ASSIGN(before, runner->state());
    const auto files_before = std::ssize(list_folder(folder_ / "tmp"));
    RAYENV_ASSIGN(lives, repeat(100));
    RAYENV_ASSIGN(after, runner->state());
    Strings grown;
    const auto note = [&](int64_t growth, int64_t least, const char* what) {
      if (growth >= least) grown.push_back(std::to_string(growth) + " " + what);
    };
    const int64_t many = std::max(lives / 2, 2);
    note(after.descriptors - before.descriptors, many, "descriptors");
    note(after.threads - before.threads, many, "threads");
    note(after.children - before.children, many, "child processes");
    note(std::ssize(list_folder(folder_ / "tmp")) - files_before, many, "temporary files");
    note(after.heap_bytes - before.heap_bytes, std::max(kLeakedBytesEach * lives, kHeapNoiseBytes),
         "bytes of heap");
    if (!grown.empty()) {
      return error(std::to_string(lives) + " envs and workers left " + join(grown, ", "))
          .hint("release them in delete_for_worker and delete_env");
    }
    if (after.surroundings == surroundings_) return {};
    return error("a hook changed the process's folder, variables or signal handlers")
        .hint("set a command's folder and variables with Command::cwd and Command::env");
  }

  const Strings& notes() const { return notes_; }
  const Json& launch() const { return launch_; }

 private:
  Status choose_spec() {
    const auto& plugin = harness_.plugin();
    RAYENV_ASSIGN(runner, plugin.runner());
    RAYENV_ASSIGN(state, runner->state());
    surroundings_ = state.surroundings;
    Json spec = Json::object();
    if (!request_.runtime_env.empty()) {
      spec = Json::parse(request_.runtime_env);
      RAYENV_TRY(Value(spec, "--runtime-env").only_keys(plugin.fields()));
    } else if (!plugin.fields().empty()) {
      const auto& field = plugin.fields().front();
      const auto& schemas = plugin.declarations().field_schemas;
      const auto schema = schemas.contains(field) ? schemas.at(field).json() : Json::object();
      const auto examples = Value(schema, "")["examples"].list().value_or({});
      spec[field] = examples.empty() ? Json::object() : examples.front().json();
    }
    harness_.use_spec(spec.dump());
    return {};
  }

  static Status check_gone(const Life& life) {
    const auto left = files_of(life);
    if (left.empty()) return {};
    return error("delete_for_worker left " + left.front())
        .hint("remove what was made for the worker");
  }

  // Alternates the hooks of two workers. This order always exposes a plugin that keeps per-worker
  // state in its members.
  Status interleaved() {
    auto one = harness_.new_life();
    auto two = harness_.new_life();
    Status status;
    for (const auto hook : kStartHooks) {
      for (auto* life : {&one, &two}) {
        if (status.ok()) status = harness_.call(hook, *life);
      }
    }
    const auto files = files_of(two);
    for (const auto& step : {check_no_foreign_values(one), harness_.end(one), check_gone(one)}) {
      if (status.ok()) status = step;
    }
    if (status.ok() && files_of(two) != files)
      status = error("delete_for_worker removed another worker's files");
    const auto ended = harness_.end(two);
    return status.ok() ? ended : status;
  }

  // Runs up to `most` lifetimes, and returns how many ran within the time limit.
  Result<int> repeat(int most) {
    const auto deadline = Clock::now() + kRepeatTime;
    int count = 0;
    for (; count < most && (count < 2 || Clock::now() < deadline); ++count) {
      auto life = harness_.new_life();
      for (const auto& step :
           {harness_.start(life), check_no_foreign_values(life), harness_.end(life)})
        RAYENV_TRY(step);
    }
    return count;
  }

  const fs::path folder_;
  const CheckRequest request_;
  Harness harness_;
  std::string surroundings_;
  Strings notes_;
  Json launch_;
};

struct Check {
  const char* name;
  Status (Suite::*run)();
  bool is_prerequisite;  // If this check fails, the later checks are skipped.
};
constexpr std::array<Check, 8> kChecks{{{"ABI and schemas", &Suite::abi, true},
                                        {"init and shutdown", &Suite::init, true},
                                        {"cancellation", &Suite::cancellation, true},
                                        {"one lifetime", &Suite::lifetime, true},
                                        {"bad specs", &Suite::bad_specs, false},
                                        {"repeated delete", &Suite::repeated_delete, false},
                                        {"concurrent calls", &Suite::concurrent_calls, false},
                                        {"leaks", &Suite::leaks, false}}};

CheckReport run_suite(Suite& suite, bool as_json) {
  CheckReport report{"", true};
  Json results = Json::array();
  bool can_go_on = true;
  for (const auto& check : kChecks) {
    const auto status = can_go_on ? (suite.*check.run)() : Status();
    const std::string result = !can_go_on ? "skipped" : status.ok() ? "passed" : "failed";
    results.push_back({{"name", check.name}, {"result", result}, {"problem", status.message()}});
    report.text += result + std::string(9 - result.size(), ' ') + check.name + "\n";
    for (const auto& line : split(status.message(), '\n'))
      report.text += "             " + line + "\n";
    report.passed = report.passed && status.ok();
    can_go_on = can_go_on && (status.ok() || !check.is_prerequisite);
  }
  for (const auto& note : suite.notes()) report.text += "note: " + note + "\n";
  if (!as_json) return report;
  const Json json{{"passed", report.passed},
                  {"checks", results},
                  {"notes", suite.notes()},
                  {"launch", suite.launch()}};
  return {json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", report.passed};
}

}  // namespace

Result<CheckReport> check_plugin(const CheckRequest& request, bool json) {
  RAYENV_TRY(check_is_object(request.options, "--options"));
  if (!request.runtime_env.empty())
    RAYENV_TRY(check_is_object(request.runtime_env, "--runtime-env"));
  std::error_code ignored;
  std::string folder = fs::temp_directory_path(ignored) / "rayenv-check.XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return system_error("cannot make a temporary folder");
  RAYENV_TRY(make_private_folder(folder + "/tmp"));
  ::setenv("TMPDIR", (folder + "/tmp").c_str(), 1);
  RAYENV_TRY(start_logging({.folder = {}, .filename = {}, .level = Level::kError}));
  const auto report = [&] {
    Suite suite(folder, request);
    return run_suite(suite, json);
  }();
  (void)remove_tree(folder);
  return report;
}

}  // namespace rayenv::agent
