#include "agent/warm/fork_spec.h"

#include "agent/base/process.h"
#include "agent/warm/env_dependencies.h"

namespace rayenv::agent {
namespace {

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

// Anything but Python itself may be meant to run once for each worker.
Status check_command(const Edits& edits, const Recipe& recipe) {
  if (edits.enclosed()) return error("a plugin encloses it");
  if (!edits.entrypoint().empty()) return error("it has an entry point of its own");
  if (!recipe.wrapper.empty() && !lookup(recipe.variables, "BASH_ENV").empty()) {
    return error("the file that BASH_ENV names runs for each worker");
  }
  for (const auto& edit : edits.list()) {
    if (edit.kind == RAYENV_EDIT_WRAP && (edit.flags & RAYENV_EDIT_FORKABLE) == 0) {
      return error("the plugin " + edit.owner + " wraps it");
    }
  }
  if (edits.interpreter().empty()) return {};
  const auto name = edits.interpreter().front();
  if (edits.interpreter().size() > 1 || !fs::path(name).filename().native().starts_with("python")) {
    return error("its interpreter is a command other than Python");
  }
  if (!recipe.wrapper.empty()) return {};
  RAYENV_ASSIGN(program, find_executable(name, recipe.variables, recipe.cwd));
  return is_binary(program) ? Status() : error("its interpreter is a script");
}

std::string family_of(const Recipe& recipe) {
  const auto& given = recipe.inheritance;
  Strings words{recipe.cwd, join(recipe.preload, ","), given.cgroup,
                recipe.runs_ahead ? "ahead" : "held"};
  for (const auto number :
       {given.blocked_signals, given.ignored_signals, given.umask, given.open_files}) {
    words.push_back(std::to_string(number));
  }
  static const Reads kAlwaysRead;
  for (const auto& [name, value] : recipe.variables) {
    if (kAlwaysRead.has(name)) append(words, {name, value});
  }
  append(words, recipe.wrapper);
  append(words, recipe.python);
  std::ranges::remove_copy_if(recipe.args, std::back_inserter(words), is_per_worker);
  return join(words, std::string(1, '\0'));
}

}  // namespace

Result<Recipe> Recipe::of(const WorkerCommand& command, const WorkerLaunch& launch,
                          const WorkerRequest& request, pid_t launcher) {
  if (command.language != "python" || command.type != "worker") {
    return error("only Python's task and actor workers are forked");
  }
  const auto& env = request.env;
  if (env && !env->warm.enabled) return error("its env has warm_start off");
  const auto& edits = launch.edits;
  const auto script = command.args.begin() + static_cast<std::ptrdiff_t>(command.script_index);
  Recipe recipe;
  recipe.wrapper = edits.wrapper();
  recipe.python = edits.interpreter().empty() ? Strings{command.python} : edits.interpreter();
  recipe.python.insert(recipe.python.end(), command.args.begin(), script);
  recipe.args.assign(script, command.args.end());
  recipe.variables = edits.worker_env(*request.base_env);
  recipe.cwd = edits.cwd();
  recipe.runs_ahead = !launch.has_plugins;
  RAYENV_TRY(check_command(edits, recipe));
  RAYENV_ASSIGN(inheritance, Inheritance::of(launcher));
  recipe.inheritance = inheritance;
  recipe.job_id = request.job_id;
  if (env) {
    recipe.preload = env->warm.preload;
    recipe.redact = env->scope.redact;
  }
  recipe.family = family_of(recipe);
  return recipe;
}

}  // namespace rayenv::agent
