// runtime_env={"_rocprof_sys": "default"}, or {"args": {...}, "env": {...}} for rocprof-sys-python.
#include <rayenv/sdk.hpp>

#include "commands/profiler.h"

namespace rayenv::rocprof_sys {
namespace {

constexpr const char* kOutputVariable = "ROCPROFSYS_OUTPUT_PATH";

struct Spec {
  Strings command;  // Empty if profiling is off.
  std::map<std::string, std::string> variables;
};

Result<Spec> read_spec(const Call& call) {
  const auto defaults = Json::parse(R"({
    "args": {"F": "true"},
    "env": {"ROCPROFSYS_TIME_OUTPUT": "false", "ROCPROFSYS_OUTPUT_PREFIX": "worker_process_%p"}
  })");
  RAYENV_ASSIGN(json, shared::profiler_settings(call.spec(), defaults));
  Spec spec;
  if (json.empty()) return spec;
  const Value field(json, call.spec().path());
  RAYENV_TRY(field.only_keys({"args", "env"}));
  spec.command = {"rocprof-sys-python"};
  if (field["args"].present()) {
    RAYENV_ASSIGN(flags, shared::option_flags(field["args"]));
    append(spec.command, flags);
  }
  spec.command.emplace_back("--");
  if (!field["env"].present()) return spec;
  RAYENV_ASSIGN(names, field["env"].keys());
  for (const auto& name : names) {
    RAYENV_ASSIGN(value, field["env"][name].string());
    spec.variables[name] = value;
  }
  return spec;
}

}  // namespace

struct RocprofSys {
  static constexpr Info kInfo{
      .name = "rocprof_sys", .version = "1.0.0", .priority = 37, .fields = "_rocprof_sys"};

  Status validate(Call& call) const { return read_spec(call).status(); }

  Status create(Call& call) const {
    RAYENV_ASSIGN(spec, read_spec(call));
    if (spec.command.empty()) return {};
    RAYENV_ASSIGN(reports, shared::report_folder(call, "rocprof_sys"));
    for (const auto& [name, value] : spec.variables) {
      RAYENV_TRY(call.set_env(name, value, RAYENV_EDIT_REPLACE | RAYENV_EDIT_EXPAND));
    }
    RAYENV_TRY(call.set_env(kOutputVariable, reports.native(), RAYENV_EDIT_REPLACE));
    RAYENV_TRY(shared::try_profiler(call, reports, [&](const fs::path& trial) {
      (void)write_file(trial / "trial.py", "pass\n");  // If this fails, so does the run.
      Command command{spec.command, {std::string(kOutputVariable) + "=" + trial.string()}};
      command.args.push_back(trial / "trial.py");
      return command;
    }));
    // This profiler is itself a Python interpreter, so it cannot wrap another interpreter.
    return call.set_interpreter(spec.command, RAYENV_EDIT_REPLACE);
  }
};

}  // namespace rayenv::rocprof_sys

RAYENV_PLUGIN(rayenv::rocprof_sys::RocprofSys)
