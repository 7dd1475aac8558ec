#include "agent/env/context.h"

#include <rayenv/value.hpp>

namespace rayenv::agent {
namespace {

constexpr std::string_view kHandleStart = R"({"rayenv":")";
constexpr std::string_view kHandleEnd = R"("})";

std::string shell_quote(const std::string& word) {
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::string make_handle(const std::string& env_id) {
  return std::string(kHandleStart).append(env_id).append(kHandleEnd);
}

Result<std::string> read_handle(const std::string& handle) {
  const auto frame = kHandleStart.size() + kHandleEnd.size();
  if (handle.size() <= frame || !handle.starts_with(kHandleStart)) {
    return error("the worker's runtime env context did not come from rayenv");
  }
  return handle.substr(kHandleStart.size(), handle.size() - frame);
}

std::string stock_context(const Edits& edits, const std::string& python) {
  // Ray's shim expands references in every value, in this order, and has no escape. So a value from
  // a job is passed as written, and any other value with a '$' is exported by the shell.
  auto variables = nlohmann::ordered_json::object();
  Strings prefix;
  const auto resolved = edits.worker_env(node_environ());
  for (const auto& edit : edits.outermost()) {
    if (edit.name.empty() || (edit.flags & RAYENV_EDIT_SETUP_ONLY) != 0) continue;
    const auto value = lookup(resolved, edit.name);
    if (!resolved.contains(edit.name)) {
      append(prefix, {"unset", shell_quote(edit.name), "&&"});
    } else if (edit.kind == RAYENV_EDIT_SET_ENV && (edit.flags & RAYENV_EDIT_EXPAND) != 0) {
      variables[edit.name] = edit.value;
    } else if (value.find('$') == std::string::npos) {
      variables[edit.name] = value;
    } else {
      append(prefix, {"export", shell_quote(edit.name + "=" + value), "&&"});
    }
  }
  if (!edits.cwd().empty()) append(prefix, {"cd", shell_quote(edits.cwd()), "&&"});

  auto command = edits.python_command(python);
  std::ranges::transform(command, command.begin(), shell_quote);
  // The entry point stays unset, or the shim would replace the Ray Client server's `-m` with it.
  const nlohmann::ordered_json context{{"command_prefix", prefix},
                                       {"env_vars", variables},
                                       {"py_executable", join(command, " ")},
                                       {"override_worker_entrypoint", nullptr},
                                       {"java_jars", edits.class_path()}};
  return context.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace rayenv::agent
