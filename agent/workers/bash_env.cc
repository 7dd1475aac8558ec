#include "agent/workers/bash_env.h"

#include <rayenv/plugin.h>

namespace rayenv::agent {

// Under Ray's agent, the env's folder and virtualenv take effect after the file has run.
constexpr const char* kAfterBashEnv =
    R"([ -z "$1" ] || cd -- "$1"; PATH=$2$PATH; [ -z "$3" ] || export VIRTUAL_ENV=$3; )"
    R"(shift 3; exec "$@")";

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
  return edits.add(
      {.owner = "BASH_ENV",
       .kind = RAYENV_EDIT_WRAP,
       .flags = RAYENV_EDIT_FORKABLE,
       .args = {"bash", "-c", kAfterBashEnv, "bash", edits.cwd(), first_on_path, virtualenv}});
}

}  // namespace rayenv::agent
