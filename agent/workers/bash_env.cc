#include "agent/workers/bash_env.h"

#include <rayenv/plugin.h>

namespace rayenv::agent {

// Takes FOLDER FIRST_ON_PATH VIRTUALENV COMMAND... A bash with --posix does not run the file. It
// quotes the arguments into the text of a second bash, so that the file gets none, as under Ray's
// agent. As there, the env's folder and virtualenv take effect after the file has run.
constexpr const char* kAfterBashEnv =
    R"sh(exec bash -c "$([ -z "$1" ] || printf 'cd -- %q; ' "$1"; printf 'PATH=%q$PATH; ' "$2"; )sh"
    R"sh([ -z "$3" ] || printf 'export VIRTUAL_ENV=%q; ' "$3"; printf '%q ' exec "${@:4}")")sh";

Status add_bash_if_needed(Edits& edits, const Environ& base) {
  const auto wrapper = edits.wrapper();
  if (!wrapper.empty() && wrapper.front() == "bash") return {};
  if (edits.enclosed() || lookup(edits.worker_env(base), "BASH_ENV").empty()) return {};
  std::string first_on_path;
  for (const auto& edit : edits.list()) {
    if (edit.kind == RAYENV_EDIT_PREPEND_PATH && edit.name == "PATH") {
      first_on_path.insert(0, edit.value + ":");
    }
  }
  const auto virtualenv = lookup(edits.worker_env({}), "VIRTUAL_ENV");
  return edits.add({.owner = "BASH_ENV",
                    .kind = RAYENV_EDIT_WRAP,
                    .args = {"bash", "--posix", "-c", kAfterBashEnv, "bash", edits.cwd(),
                             first_on_path, virtualenv}});
}

}  // namespace rayenv::agent
