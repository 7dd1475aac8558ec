#include "virtualenv/shelved_pip.h"

namespace rayenv::shared {
namespace {

constexpr const char* kCompile =
#include "bytecode.inc"
    ;

// Files in an entry: the list of the cached wheels that were installed in it, and the marker that
// all their modules are compiled.
constexpr const char* kWheels = "wheels";
constexpr const char* kCompiled = "__pycache__/compiled";

}  // namespace

Status run_pip(const Call& call, const Scratch& scratch, const PipRun& run) {
  RAYENV_ASSIGN(shelf, call.shelf());
  RAYENV_TRY(write_file(scratch.script("settings.json"),
                        to_json_text({{"shelf", shelf.native()},
                                      {"listing", (run.entry / kWheels).native()},
                                      {"build_digest", run.build_digest},
                                      {"temp_dir", scratch.temp().native()},
                                      {"start_dir", run.start_dir.native()}})));
  auto command = scratch.command(run.python);
  command.job_env = run.with_env_vars;
  command.args.push_back(scratch.script("run_pip.py"));
  append(command.args, run.args);
  return call.run(command);
}

bool pip_has_built(const Scratch& scratch) { return fs::exists(scratch.script("built")); }

void copy_compile_list(const fs::path& from_entry, const fs::path& to_entry) {
  if (fs::exists(from_entry / kWheels)) fs::copy_file(from_entry / kWheels, to_entry / kWheels);
}

Status compile_later(const Call& call, Strings python, const fs::path& entry,
                     const fs::path& packages) {
  if (!fs::exists(entry / kWheels) || fs::exists(entry / kCompiled)) return {};
  RAYENV_TRY(call.shelf().status());  // Lets a command in a container see the wheel cache.
  append(python, {"-I", "-S", "-c", kCompile, entry / kWheels, packages, entry / kCompiled});
  return call.run({.args = python, .cwd = entry, .in_env = true, .later = true});
}

}  // namespace rayenv::shared
