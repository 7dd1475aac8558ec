#include "agent/launch/worker_command.h"

namespace rayenv::agent {
namespace {

bool read_flag(const std::string& arg, std::string_view prefix, std::string& value) {
  if (!arg.starts_with(prefix)) return false;
  value = arg.substr(prefix.size());
  return true;
}

}  // namespace

Result<WorkerCommand> WorkerCommand::parse(const Strings& argv) {
  if (argv.size() < 3) return error("the worker's command is not PYTHON setup_worker.py ARG...");
  WorkerCommand command;
  command.python = argv[0];
  std::string type;
  for (auto arg = argv.begin() + 2; arg != argv.end(); ++arg) {
    if (read_flag(*arg, "--serialized-runtime-env-context=", command.context) ||
        read_flag(*arg, "--language=", command.language)) {
      continue;
    }
    for (const char* flag : {"--worker-id=", "-Dray.worker.id=", "--ray_worker_id="}) {
      read_flag(*arg, flag, command.worker_id);
    }
    read_flag(*arg, "--worker-type=", type);
    command.args.push_back(*arg);
  }
  command.language = to_lower(command.language);
  if (command.context == "{}") command.context.clear();
  if (type == "SPILL_WORKER") command.type = "spill";
  if (type == "RESTORE_WORKER") command.type = "restore";
  if (command.worker_id.empty()) return error("the worker's command has no worker id");
  if (command.language == "python") {
    const auto script =
        std::ranges::find_if(command.args, [](const auto& arg) { return !arg.starts_with('-'); });
    if (script == command.args.end()) return error("the worker's command has no script");
    command.script_index = static_cast<size_t>(script - command.args.begin());
  }
  return command;
}

Strings WorkerCommand::args_through(const Strings& entry) const {
  Strings result = args;
  result.insert(result.begin() + static_cast<std::ptrdiff_t>(script_index), entry.begin(),
                entry.end());
  return result;
}

}  // namespace rayenv::agent
