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

std::string template_key_of(const ForkSpec& fork_spec) {
  const auto& given = fork_spec.inheritance;
  Strings words{fork_spec.cwd, join(fork_spec.preload, ","), given.cgroup,
                fork_spec.runs_ahead ? "ahead" : "held"};
  for (const auto number :
       {given.blocked_signals, given.ignored_signals, given.umask, given.open_files}) {
    words.push_back(std::to_string(number));
  }
  static const EnvDependencies kAlwaysRead;
  for (const auto& [name, value] : fork_spec.variables) {
    if (kAlwaysRead.has(name)) append(words, {name, value});
  }
  append(words, fork_spec.wrapper);
  append(words, fork_spec.python);
  std::ranges::remove_copy_if(fork_spec.args, std::back_inserter(words), is_per_worker);
  return join(words, std::string(1, '\0'));
}

}  // namespace

Result<ForkSpec> ForkSpec::of(const WorkerCommand& command, const WorkerLaunch& launch,
                              const WorkerRequest& request, pid_t launcher) {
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
  fork_spec.runs_ahead = !launch.has_plugins;
  RAYENV_TRY(check_command(edits, fork_spec));
  RAYENV_ASSIGN(inheritance, Inheritance::of(launcher));
  fork_spec.inheritance = inheritance;
  fork_spec.job_id = request.job_id;
  if (env) {
    fork_spec.preload = env->warm.preload;
    fork_spec.redact = env->scope.redact;
  }
  fork_spec.template_key = template_key_of(fork_spec);
  return fork_spec;
}

}  // namespace rayenv::agent
