#include "agent/warm/fork_spec.h"

#include "agent/base/process.h"
#include "agent/warm/env_dependencies.h"

namespace rayenv::agent {
namespace {

constexpr const char* kLayerVariable = "VIRTUAL_ENV";

bool is_per_worker(const std::string& arg) {
  return arg.starts_with("--worker-id=") || arg.starts_with("--worker-launch-time-ms=") ||
         arg.starts_with("--runtime-env-hash=");
}

bool is_binary(const fs::path& program) {
  const UniqueFd file(::open(program.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4> magic{};
  return ::read(file.get(), magic.data(), magic.size()) == 4 &&
         std::string_view(magic.data(), magic.size()) == "\177ELF";
}

// Fails if the command has anything but Python itself, since that may need to run for each worker.
Status check_command(const Edits& edits, const ForkSpec& fork_spec) {
  if (edits.enclosed()) return error("a plugin runs the worker in a container or the like");
  if (!edits.entrypoint().empty()) return error("a plugin sets the worker's entry point");
  if (!fork_spec.wrapper.empty() && !lookup(fork_spec.variables, "BASH_ENV").empty()) {
    return error("the file that BASH_ENV names runs for each worker");
  }
  for (const auto& edit : edits.list()) {
    if (edit.kind == RAYENV_EDIT_WRAP && (edit.flags & RAYENV_EDIT_FORKABLE) == 0) {
      return error("the plugin " + edit.owner + " wraps the worker");
    }
  }
  if (edits.interpreter().empty()) return {};
  const auto name = edits.interpreter().front();
  if (edits.interpreter().size() > 1 || !fs::path(name).filename().native().starts_with("python")) {
    return error("the worker's interpreter is a command other than Python");
  }
  if (!fork_spec.wrapper.empty()) return {};
  RAYENV_ASSIGN(program, find_executable(name, fork_spec.variables, fork_spec.cwd));
  return is_binary(program) ? Status() : error("the worker's interpreter is a script");
}

// Returns whether Python's start may find a file by a path that is relative to the current folder.
bool has_relative_paths(const ForkSpec& fork_spec) {
  const auto is_relative = [&](const char* name) {
    const auto list = lookup(fork_spec.variables, name);
    const auto count = static_cast<size_t>(std::ranges::count(list, ':')) + 1;
    auto entries = split(list, ':');
    std::erase_if(entries, [](const auto& entry) { return !entry.starts_with('/'); });
    return !list.empty() && entries.size() != count;  // An empty entry is the current folder.
  };
  return !fork_spec.python.front().starts_with('/') ||
         std::ranges::any_of(
             std::array{"HOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "PYTHONPATH",
                        "PYTHONPYCACHEPREFIX", "PYTHONUSERBASE", "TMPDIR"},
             is_relative);
}

Strings projects_of(const ForkSpec& fork_spec, const fs::path& projects_root) {
  auto folders = split(lookup(fork_spec.variables, kProjectsVariable), ':');
  const auto is_project = [&](const auto& folder) {
    return folder.starts_with((projects_root / "").native());
  };
  folders.erase(std::ranges::find_if_not(folders, is_project), folders.end());
  return folders;
}

// Returns the part of the key for the job, its folder and PYTHONPATH, less what a fork can replace.
Strings job_key_of(const ForkSpec& fork_spec) {
  const auto path = lookup(fork_spec.variables, kProjectsVariable);
  const auto& cwd = fork_spec.cwd;
  if (has_relative_paths(fork_spec)) return {cwd, path};
  const auto folders = split(path, ':');
  const Strings others(folders.begin() + std::ssize(fork_spec.projects), folders.end());
  return {contains(fork_spec.projects, cwd) ? "" : cwd, join(others, ":")};
}

std::string template_key_of(const ForkSpec& fork_spec) {
  const auto& given = fork_spec.inheritance;
  Strings words{given.cgroup, fork_spec.runs_ahead ? "ahead" : "held",
                fork_spec.layer.empty() ? "" : "layer"};
  for (const auto number :
       {given.blocked_signals, given.ignored_signals, given.umask, given.open_files}) {
    words.push_back(std::to_string(number));
  }
  static const EnvDependencies kAlwaysRead;
  for (const auto& [name, value] : fork_spec.variables) {
    if (!kAlwaysRead.has(name)) continue;
    const auto layer =
        is_layer_variable(fork_spec, name) ? fork_spec.variables.at(kLayerVariable) : "";
    append(words, {name, value.starts_with(layer) ? value.substr(layer.size()) : value});
  }
  append(words, job_key_of(fork_spec));
  append(words, fork_spec.wrapper);
  append(words, fork_spec.python);
  std::ranges::remove_copy_if(fork_spec.args, std::back_inserter(words), is_per_worker);
  return join(words, std::string(1, '\0'));
}

}  // namespace

bool is_layer_variable(const ForkSpec& fork_spec, std::string_view name) {
  return !fork_spec.layer.empty() && (name == "PATH" || name == kLayerVariable);
}

Result<ForkSpec> ForkSpec::of(const WorkerCommand& command, const WorkerLaunch& launch,
                              const WorkerRequest& request, pid_t launcher,
                              const fs::path& projects_root) {
  if (command.language != "python" || command.type != "worker") {
    return error("only Python's task and actor workers are forked");
  }
  const auto& env = request.env;
  if (env && !env->warm.enabled) return error("the worker's env has warm_start off");
  const auto& edits = launch.edits;
  const auto script = command.args.begin() + static_cast<std::ptrdiff_t>(command.script_index);
  ForkSpec fork_spec;
  fork_spec.wrapper = edits.wrapper();
  fork_spec.python = edits.interpreter().empty() ? Strings{command.python} : edits.interpreter();
  fork_spec.python.insert(fork_spec.python.end(), command.args.begin(), script);
  fork_spec.args.assign(script, command.args.end());
  fork_spec.variables = edits.worker_env(*request.base_env);
  fork_spec.cwd = edits.cwd();
  fork_spec.projects = projects_of(fork_spec, projects_root);
  fork_spec.runs_ahead = !launch.has_plugins;
  RAYENV_TRY(check_command(edits, fork_spec));
  RAYENV_ASSIGN(inheritance, Inheritance::of(launcher));
  fork_spec.inheritance = inheritance;
  fork_spec.job_id = request.job_id;
  if (env) {
    fork_spec.has_env = true;
    fork_spec.redact = env->scope.redact;
    const auto& facts = env->scope.facts;
    if (facts.contains(RAYENV_FACT_PYTHON_LAYER) && fork_spec.variables.contains(kLayerVariable)) {
      fork_spec.layer = split(facts.at(RAYENV_FACT_PYTHON_LAYER), ':');
    }
  }
  fork_spec.own_names = names_in(fork_spec.projects);
  fork_spec.has_own_metadata = std::ranges::any_of(
      fork_spec.own_names, [](const auto& name) { return name.ends_with("-info"); });
  fork_spec.own_names.merge(names_in(fork_spec.layer));
  fork_spec.template_key = template_key_of(fork_spec);
  return fork_spec;
}

}  // namespace rayenv::agent
