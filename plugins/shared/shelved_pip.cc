#include "shelved_pip.h"

namespace rayenv::shared {
namespace {

constexpr const char* kRunPip =
#include "run_pip.inc"
    ;
constexpr const char* kShelf =
#include "pip_shelf.inc"
    ;
constexpr const char* kCompile =
#include "bytecode.inc"
    ;

// In an entry: the shelf's items whose files it has, and the sign that they are all compiled.
constexpr const char* kWheels = "wheels";
constexpr const char* kCompiled = "__pycache__/compiled";

}  // namespace

Result<Strings> shelved_pip(const Call& call, const fs::path& entry, const fs::path& scratch,
                            const std::string& build_digest) {
  RAYENV_ASSIGN(shelf, call.shelf());
  const auto folder = scratch / "rayenv-pip";
  fs::create_directories(folder);
  RAYENV_TRY(write_file(folder / "run_pip.py", kRunPip));
  RAYENV_TRY(write_file(folder / "pip_shelf.py", kShelf));
  RAYENV_TRY(write_file(folder / "settings",
                        join({shelf, entry / kWheels, build_digest}, std::string(1, '\0'))));
  return Strings{folder / "run_pip.py"};
}

Status compile_later(const Call& call, Strings python, const fs::path& entry,
                     const fs::path& packages) {
  if (!fs::exists(entry / kWheels) || fs::exists(entry / kCompiled)) return {};
  RAYENV_TRY(call.shelf().status());  // So that an enclosed command sees it.
  append(python, {"-I", "-S", "-c", kCompile, entry / kWheels, packages, entry / kCompiled});
  return call.run({.args = python, .cwd = entry, .in_env = true, .later = true});
}

}  // namespace rayenv::shared
