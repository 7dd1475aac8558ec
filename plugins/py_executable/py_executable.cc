// runtime_env={"py_executable": COMMAND}. Ray defines it as shell text. `uv run` drivers set it.
#include <rayenv/sdk.hpp>

#include "commands/shell.h"
#include "uv_run.h"

namespace rayenv {

struct PyExecutable {
  static constexpr Info kInfo{
      .name = "py_executable",
      .version = "1.0.0",
      .priority = 34,
      .field_schemas = R"({"py_executable": {"type": "string", "examples": ["python3"]}})"};

  Status create(Call& call) const {
    RAYENV_ASSIGN(text, call.spec().string());
    if (trim(text).empty()) return {};
    // Avoid a shell where possible, so that the host can check that the program exists.
    auto command = shared::plain_words(text);
    if (const auto uv_command = command ? uv_run::UvCommand::parse(*command) : std::nullopt) {
      RAYENV_ASSIGN(is_done, uv_run::run_once(call, *uv_command));
      if (is_done) return {};
    }
    if (!command) {
      const auto script = "exec " + text + R"( "$@")";
      RAYENV_TRY(call.run({.args = {"bash", "-nc", script}, .in_env = true})
                     .context("py_executable is not valid shell text"));
      command = {"bash", "-c", script, "py_executable"};
    }
    return call.set_interpreter(*command, RAYENV_EDIT_OVERRIDE | RAYENV_EDIT_REPLACE);
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::PyExecutable)
