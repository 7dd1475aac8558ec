#include "activation.h"

namespace rayenv::shared {
namespace {

// Prints the variables before and after the script, with an empty entry between them.
constexpr const char* kShowActivation = R"(env -0; printf '=\0'; source "$1" >&2; env -0)";

// Users add lines to the script of a node's virtualenv, such as one that sets LD_LIBRARY_PATH.
Status export_additions(const Call& call, const fs::path& script) {
  static const Strings kOfEveryScript{"_",   "OLDPWD", "PATH",        "PS1",
                                      "PWD", "SHLVL",  "VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT"};
  if (!fs::exists(script) || call.fact(RAYENV_FACT_PLATFORM).ok()) return {};
  const Command command{{"/bin/bash", "-c", kShowActivation, "activate", script}, {}, {}, true};
  const auto entries = split(call.output(command).value_or(""), '\0');
  const auto middle = std::ranges::find(entries, "=");
  for (auto entry = middle; entry != entries.end(); ++entry) {
    const auto name = entry->substr(0, entry->find('='));
    if (name.empty() || contains(kOfEveryScript, name) ||
        std::find(entries.begin(), middle, *entry) != middle) {
      continue;
    }
    RAYENV_TRY(call.set_env(name, entry->substr(name.size() + 1), RAYENV_EDIT_REPLACE));
  }
  return {};
}

}  // namespace

Status activate(const Call& call, const fs::path& virtualenv) {
  RAYENV_TRY(export_additions(call, virtualenv / "bin/activate"));
  RAYENV_TRY(call.set_interpreter({virtualenv / "bin/python"}, RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.prepend_path("PATH", virtualenv / "bin"));
  RAYENV_TRY(call.set_env("VIRTUAL_ENV", virtualenv.native(), RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.unset_env("PYTHONHOME", RAYENV_EDIT_REPLACE));
  return call.mount(virtualenv);
}

}  // namespace rayenv::shared
