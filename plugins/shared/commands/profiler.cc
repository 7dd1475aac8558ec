#include "commands/profiler.h"

#include "commands/shell.h"

namespace rayenv::shared {

Result<Json> profiler_settings(const Value& field, const Json& defaults) {
  if (field.json().is_object()) return field.json();
  if (field.string().ok() && field.string()->empty()) return Json::object();
  if (field.json() == "default") return defaults;
  return error(field.path() + R"( must be "default" or a dict of options)");
}

Result<std::string> option_text(const Value& value) {
  if (value.json().is_number() || value.json().is_boolean()) return value.json().dump();
  RAYENV_ASSIGN(text, value.string());
  const auto words = plain_words(text);
  return words && words->size() == 1 ? words->front() : text;
}

Result<Strings> option_flags(const Value& options) {
  RAYENV_ASSIGN(keys, options.keys());
  Strings flags;
  for (const auto& key : keys) {
    RAYENV_ASSIGN(text, option_text(options[key]));
    append(flags, key.size() == 1 ? Strings{"-" + key, text} : Strings{"--" + key + "=" + text});
  }
  return flags;
}

Result<fs::path> report_folder(const Call& call, const std::string& name) {
  RAYENV_ASSIGN(session, call.fact(RAYENV_FACT_NODE_SESSION_DIR));
  const auto folder = fs::path(session) / "logs" / name;
  fs::create_directories(folder);
  return folder;
}

Status try_profiler(const Call& call, const fs::path& reports,
                    const std::function<Command(const fs::path&)>& make_command) {
  std::string folder = reports / "trial.XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return system_error("cannot make " + folder);
  auto command = make_command(folder);
  command.job_env = command.in_env = true;
  const auto status = call.run(command).context("a trial run failed");
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  return status.hint(status.code() == RAYENV_NOT_FOUND ? "install the profiler on every node"
                                                       : "check the field's options");
}

}  // namespace rayenv::shared
