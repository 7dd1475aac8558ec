#include "uv_run.h"

#include <sys/file.h>

#include <span>

#include "installs/installs.h"
#include "layer.h"
#include "uv_project.h"

namespace rayenv::uv_run {
namespace {

constexpr const char* kProbe =
#include "show_run.inc"
    ;

constexpr const char* kNoteFile = "note.json";

// What `uv run` gives its Python.
struct Outcome {
  fs::path python;
  fs::path cwd;
  shared::Variables variables;
  Strings layer_folders = {};
};

// Returns the variables that uv has set. The host and the shell set the few that are skipped.
shared::Variables changes(const shared::Variables& before, shared::Variables after) {
  std::erase_if(after, [&](const auto& variable) {
    const auto& [name, value] = variable;
    return (before.contains(name) && before.at(name) == value) ||
           contains({"RAYENV_OWNER", "PWD", "SHLVL", "_"}, name);
  });
  return after;
}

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
        variables_(variables),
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
      call_.log("uv installs the whole project, since the store cannot supply the dependencies: " +
                split(outcome.status().message(), '\n').at(0));
      if (is_new) fs::remove_all(layer);
    }
    RAYENV_TRY(complete_layer(call_, layer));
    return probe({command_.with("run", {command_.all_options}), {}, folder_, true}, own_folder);
  }

 private:
  // A local:// folder is the user's own, and outlasts the store's entries.
  bool is_unpacked_copy() const {
    const auto uri = Value(call_.runtime_env(), "")["working_dir"].string().value_or("");
    return !to_lower(uri).starts_with("local://");
  }

  Result<Outcome> run_on_layer(const fs::path& layer, const fs::path& own_folder) const {
    const auto key = project_.inputs_key();
    // A note has no variable that may be a secret.
    const bool may_note = !key.empty() && command_.additions.empty() &&
                          command_.env_files.empty() && !variables_.contains("UV_ENV_FILE") &&
                          variables_.contains("PATH");
    const Entry note{"uv run for " + key, "", RAYENV_ENTRY_THIS_CLUSTER};
    if (const auto folder =
            may_note ? shared::existing_entry(call_, note.key, note.flags) : error("");
        folder.ok()) {
      auto outcome = run_as_noted(layer, *folder / kNoteFile);
      if (outcome.status().code() != RAYENV_NOT_FOUND) return outcome;
    }
    RAYENV_ASSIGN(installed, project_.install(layer));
    const auto run = command_.with("run", {command_.selection,
                                           command_.settings,
                                           command_.additions,
                                           command_.env_files,
                                           {"--no-sync"}});
    RAYENV_ASSIGN(outcome, probe(project_.in(layer, run), own_folder));
    outcome.variables.erase("UV_PROJECT_ENVIRONMENT");
    if (outcome.variables["VIRTUAL_ENV"] != layer) return outcome;
    if (may_note && project_.inputs_key() == key) {
      auto own = changes(variables_, outcome.variables);
      for (const char* name : {"PATH", "VIRTUAL_ENV"}) own.erase(name);
      const Json text{
          {"python", installed.python}, {"key", installed.dependencies_key}, {"variables", own}};
      const auto write = [&](const fs::path& empty) {
        return write_file(empty / kNoteFile, to_json_text(text));
      };
      RAYENV_TRY(call_.store_entry(note, write).status());
    }
    return Outcome{installed.base / "bin/python", outcome.cwd, outcome.variables,
                   folders_of_layer(layer)};
  }

  // Most jobs differ from an earlier job only in their code, and then need little of uv.
  Result<Outcome> run_as_noted(const fs::path& layer, const fs::path& note_file) const {
    RAYENV_ASSIGN(text, read_file(note_file));
    const auto note = Json::parse(text);
    RAYENV_ASSIGN(base, project_.install_again(layer, {note.at("python"), note.at("key")}));
    auto variables = note.at("variables").get<shared::Variables>();
    variables["VIRTUAL_ENV"] = layer;
    variables["PATH"] = (layer / "bin").string() + ":" + variables_.at("PATH");
    return Outcome{base / "bin/python", folder_, variables, folders_of_layer(layer)};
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
  const shared::Variables variables_;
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
  for (const auto& [name, value] : changes(before, outcome.variables)) {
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
