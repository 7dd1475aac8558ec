#include "uv_run.h"

#include <sys/file.h>

#include <span>

#include "layer.h"
#include "uv_project.h"

namespace rayenv::uv_run {
namespace {

constexpr const char* kProbe =
#include "probe.inc"
    ;

// What `uv run` gives its Python.
struct Outcome {
  fs::path python;
  fs::path cwd;
  shared::Variables variables;
  Strings layer_folders = {};
};

// Keeps two setups from changing one project's .venv at once. Some file systems cannot lock a
// folder.
Result<UniqueFd> lock_project(const Call& call, const fs::path& folder) {
  UniqueFd lock(::open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  while (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    RAYENV_TRY(call.wait(std::chrono::milliseconds(10)));
  }
  return lock;
}

class UvSetup {
 public:
  UvSetup(const Call& call, const UvCommand& command, const fs::path& folder,
          const shared::Variables& variables)
      : call_(call),
        command_(command),
        folder_(folder),
        project_(call, command, folder, variables) {}

  // `own_folder` takes the virtualenvs that uv would make for one run. It is empty if there are
  // none.
  Result<Outcome> run(const fs::path& own_folder) const {
    RAYENV_ASSIGN(lock, lock_project(call_, folder_));
    const auto layer = command_.is_isolated ? own_folder / "layer" : folder_ / ".venv";
    if (is_unpacked_copy() && project_.can_use_layer(layer)) {
      const bool is_new = !fs::exists(layer);
      auto outcome = run_on_layer(layer, own_folder);
      if (outcome.ok() || outcome.status().code() == RAYENV_CANCELLED) return outcome;
      // The user's own command then gives the result or the error.
      call_.log("the dependencies cannot be kept in the store, so uv installs the whole project");
      if (is_new) fs::remove_all(layer);
    }
    return probe({command_.with("run", {command_.all_options}), {}, folder_, true}, own_folder);
  }

 private:
  // A local:// folder is the user's own, and outlasts the store's entries.
  bool is_unpacked_copy() const {
    const auto uri = Value(call_.runtime_env(), "")["working_dir"].string().value_or("");
    return !to_lower(uri).starts_with("local://");
  }

  Result<Outcome> run_on_layer(const fs::path& layer, const fs::path& own_folder) const {
    RAYENV_ASSIGN(base, project_.install(layer));
    const auto run = command_.with("run", {command_.selection,
                                           command_.settings,
                                           command_.additions,
                                           command_.env_files,
                                           {"--no-sync"}});
    RAYENV_ASSIGN(outcome, probe(project_.in(layer, run), own_folder));
    outcome.variables.erase("UV_PROJECT_ENVIRONMENT");
    if (outcome.variables["VIRTUAL_ENV"] == layer) {
      outcome.python = base / "bin/python";
      outcome.layer_folders = folders_of_layer(layer);
    }
    return outcome;
  }

  Result<Outcome> probe(Command run, const fs::path& own_folder) const {
    append(run.args, {"python", "-I", "-S", "-c", kProbe, own_folder});
    const auto output = call_.output(run);
    RAYENV_TRY(output.status().context("`uv run` failed"));
    const auto words = split(*output, '\0');
    if (words.size() < 2) return error("the Python of `uv run` has printed nothing");
    Outcome outcome{words[0], words[1], {}};
    for (const auto& entry : std::span(words).subspan(2)) {
      const auto end = entry.find('=');
      outcome.variables[entry.substr(0, end)] = entry.substr(end + 1);
    }
    return outcome;
  }

  const Call& call_;
  const UvCommand& command_;
  const fs::path folder_;
  const UvProject project_;
};

Result<Outcome> run_setup(const Call& call, const UvCommand& command, const UvSetup& setup) {
  if (!command.is_isolated && command.additions.empty()) return setup.run({});
  // Like each `uv run`, each setup resolves the added packages again.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const Entry entry{call.env_id() + " at " + std::to_string(now), "the virtualenvs of one uv run",
                    RAYENV_ENTRY_THIS_USE};
  Result<Outcome> outcome = error("the store has not asked for a build");
  const auto build = [&](const fs::path& empty) { return (outcome = setup.run(empty)).status(); };
  RAYENV_TRY(call.store_entry(entry, build).status());
  return outcome;
}

Status edit_launch(const Call& call, const Outcome& outcome, shared::Variables before) {
  for (const auto& [name, value] : outcome.variables) {
    const bool is_unchanged = before.contains(name) && before[name] == value;
    if (is_unchanged || contains({"RAYENV_OWNER", "PWD", "SHLVL", "_"}, name)) continue;
    if (name != "PATH" || !value.ends_with(":" + before[name])) {
      RAYENV_TRY(call.set_env(name, value, RAYENV_EDIT_REPLACE));
      continue;
    }
    auto added = split(value.substr(0, value.size() - before[name].size()), ':');
    std::ranges::reverse(added);
    for (const auto& folder : added) RAYENV_TRY(call.prepend_path(name, folder));
  }
  if (!outcome.layer_folders.empty()) {
    RAYENV_TRY(call.set_fact(RAYENV_FACT_PYTHON_LAYER, join(outcome.layer_folders, ":")));
  }
  return call.set_interpreter({outcome.python}, RAYENV_EDIT_OVERRIDE | RAYENV_EDIT_REPLACE);
}

}  // namespace

Result<bool> run_once(const Call& call, const UvCommand& command) {
  const auto folder = call.fact(RAYENV_FACT_WORKING_DIR);
  const auto launch = call.launch();
  // uv would run inside a container, a wrapper or another env.
  if (!folder.ok() || call.fact(RAYENV_FACT_PLATFORM).ok() || !launch["interpreter"].empty() ||
      !launch["wrapper"].empty()) {
    return false;
  }
  RAYENV_ASSIGN(variables, call.job_env());
  const auto real_folder = fs::canonical(*folder);
  RAYENV_ASSIGN(outcome, run_setup(call, command, {call, command, real_folder, variables}));
  // A variable may have made uv change the folder, or use a virtualenv that is gone now.
  if (outcome.cwd != real_folder || !fs::exists(outcome.python)) return false;
  RAYENV_TRY(edit_launch(call, outcome, variables));
  return true;
}

}  // namespace rayenv::uv_run
