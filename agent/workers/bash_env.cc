#include "agent/workers/bash_env.h"

#include <rayenv/plugin.h>

namespace rayenv::agent {

// This script takes FILE FOLDER FIRST_ON_PATH VIRTUALENV COMMAND..., and must run with BASH_ENV
// unset. It quotes the arguments into the script of a second bash, so that FILE sees no arguments.
// The env's folder and virtualenv take effect after FILE has run. Both match Ray's agent.
constexpr const char* kAfterBashEnv =
    R"sh(export BASH_ENV="$1"; exec bash -c "$([ -z "$2" ] || printf 'cd -- %q; ' "$2"; printf 'PATH=%q$PATH; ' "$3"; )sh"
    R"sh([ -z "$4" ] || printf 'export VIRTUAL_ENV=%q; ' "$4"; printf '%q ' exec "${@:5}")")sh";

Status add_bash_if_needed(Edits& edits, const Environ& base, bool is_python) {
  const auto command = is_python ? edits.python_command("") : edits.wrapper();
  if (edits.enclosed() || (!command.empty() && command.front() == "bash")) return {};
  const auto file = lookup(edits.worker_env(base), "BASH_ENV");
  if (file.empty()) return {};
  std::string first_on_path;
  for (const auto& edit : edits.list()) {
    if (edit.kind == RAYENV_EDIT_PREPEND_PATH && edit.name == "PATH") {
      first_on_path.insert(0, edit.value + ":");
    }
  }
  const auto virtualenv = lookup(edits.worker_env({}), "VIRTUAL_ENV");
  return edits.add({.owner = "BASH_ENV",
                    .kind = RAYENV_EDIT_WRAP,
                    .args = {"env", "-u", "BASH_ENV", "bash", "-c", kAfterBashEnv, "bash", file,
                             edits.cwd(), first_on_path, virtualenv}});
}

}  // namespace rayenv::agent
