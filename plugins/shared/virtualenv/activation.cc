#include "virtualenv/activation.h"

#include <span>

#include "keys/requirements.h"

namespace rayenv::shared {
namespace {

// Prints the variables before and after `activate` runs, with an "=" entry between the lists.
constexpr const char* kShowActivation = R"(env -0; printf '=\0'; source "$1" >&2; env -0)";

Variables variables_in(std::span<const std::string> entries) {
  Variables variables;
  for (const auto& entry : entries) {
    const auto end = entry.find('=');
    if (end != 0 && end != std::string::npos)
      variables[entry.substr(0, end)] = entry.substr(end + 1);
  }
  return variables;
}

// Applies the lines that users add to the `activate` script of a node's virtualenv, such as to set
// LD_LIBRARY_PATH. Returns the folders that those lines put before the virtualenv's bin on PATH.
Result<Strings> apply_added_lines(const Call& call, const fs::path& virtualenv) {
  static const Strings kStandardVariables{"_",     "OLDPWD",      "PATH",
                                          "PS1",   "PYTHONHOME",  "PWD",
                                          "SHLVL", "VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT"};
  const auto script = virtualenv / "bin/activate";
  if (!fs::exists(script) || call.fact(RAYENV_FACT_PLATFORM).ok()) return Strings();
  const Command command{{"/bin/bash", "-c", kShowActivation, "activate", script}, {}, {}, true};
  const auto entries = split(call.output(command).value_or(""), '\0');
  const auto middle = std::ranges::find(entries, "=");
  auto before = variables_in({entries.begin(), middle});
  auto after = variables_in({middle, entries.end()});
  if (after.empty()) return Strings();
  for (const auto& [name, value] : before) {
    if (after.contains(name) || contains(kStandardVariables, name)) continue;
    RAYENV_TRY(call.unset_env(name, RAYENV_EDIT_REPLACE));
  }
  for (const auto& [name, value] : after) {
    if (contains(kStandardVariables, name) || (before.contains(name) && before[name] == value))
      continue;
    RAYENV_TRY(call.set_env(name, value, RAYENV_EDIT_REPLACE));
  }
  const auto own = ":" + after["VIRTUAL_ENV"] + "/bin:" + before["PATH"] + ":";
  const auto all = ":" + after["PATH"] + ":";
  const auto at = all.find(own);
  if (at == std::string::npos) return Strings();
  if (const auto last = all.substr(at + own.size()); !last.empty()) {
    RAYENV_TRY(call.set_env("PATH", before["PATH"] + ":" + last.substr(0, last.size() - 1),
                            RAYENV_EDIT_REPLACE));
  }
  return split(all.substr(0, at), ':');
}

}  // namespace

Status activate(const Call& call, const fs::path& virtualenv) {
  RAYENV_ASSIGN(first_folders, apply_added_lines(call, virtualenv));
  RAYENV_TRY(call.set_interpreter({virtualenv / "bin/python"}, RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.prepend_path("PATH", virtualenv / "bin"));
  for (auto folder = first_folders.rbegin(); folder != first_folders.rend(); ++folder) {
    if (folder->starts_with('/')) RAYENV_TRY(call.prepend_path("PATH", *folder));
  }
  RAYENV_TRY(call.set_env("VIRTUAL_ENV", virtualenv.native(), RAYENV_EDIT_REPLACE));
  RAYENV_TRY(call.unset_env("PYTHONHOME", RAYENV_EDIT_REPLACE));
  return call.mount(virtualenv);
}

}  // namespace rayenv::shared
