// runtime_env={"py_modules": [URI...]}. Ray's driver has already uploaded local ones as gcs://.
#include <rayenv/sdk.hpp>

#include "packages.h"
#include "virtualenv.h"

namespace rayenv::py_modules {
namespace {

// A virtualenv that uv made has no pip of its own.
constexpr const char* kRunPip = R"(
import importlib.util, os, shutil, sys
if importlib.util.find_spec("pip"):
    os.execv(sys.executable, [sys.executable, "-m", "pip", *sys.argv[1:]])
if not shutil.which("pip"):
    sys.exit("this Python has no pip, and there is none on PATH")
os.execvp("pip", ["pip", *sys.argv[1:]])
)";

bool is_wheel(const std::string& uri) {
  return uri.substr(0, uri.find_first_of("?#")).ends_with(".whl");
}

// As in Ray, the wheel's dependencies go into its folder too.
Result<fs::path> install_wheel(const Call& call, const std::string& uri) {
  RAYENV_ASSIGN(wheel, call.unpack(uri, RAYENV_FETCH_KEEP_FILE));
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
  RAYENV_ASSIGN(chosen_python, shared::base_python(call));
  const auto platform = call.fact(RAYENV_FACT_PLATFORM);
  const auto key = to_json_text({wheel.native(), platform.value_or("")});
  RAYENV_ASSIGN(entry, call.store(key, [&](const fs::path& empty) -> Status {
    // Only this entry is sure to be visible to the command.
    const auto scratch = empty / "scratch";
    fs::create_directory(scratch);
    fs::copy_file(wheel, scratch / wheel.filename());
    // An image has none of the node's settings for pip, so it gets the job's.
    Command command{platform.ok() ? chosen_python : Strings{node_python},
                    {"TMPDIR=" + scratch.string()},
                    scratch,
                    platform.ok(),
                    true};
    append(command.args, {"-c", kRunPip, "install", "--disable-pip-version-check",
                          scratch / wheel.filename(), "--target", empty / "modules"});
    RAYENV_TRY(call.run(command).context("cannot install " + wheel.filename().string()));
    fs::remove_all(scratch);
    return {};
  }));
  return entry / "modules";
}

}  // namespace

struct PyModules {
  static constexpr Info kInfo{
      .name = "py_modules",
      .version = "1.0.0",
      .priority = 33,
      .field_schemas = R"({"py_modules": {"type": "array", "examples": [["local:///"]]}})"};

  Status validate(Call& call) const { return shared::check_uris(call.spec()); }

  Status create(Call& call) const {
    RAYENV_ASSIGN(uris, call.spec().strings());
    for (auto uri = uris.rbegin(); uri != uris.rend(); ++uri) {
      RAYENV_ASSIGN(folder,
                    is_wheel(*uri) ? install_wheel(call, *uri) : shared::folder_of(call, *uri));
      RAYENV_TRY(call.prepend_path("PYTHONPATH", folder, RAYENV_EDIT_KEEP_NODE));
      RAYENV_TRY(call.mount(folder));
    }
    return {};
  }
};

}  // namespace rayenv::py_modules

RAYENV_PLUGIN(rayenv::py_modules::PyModules)
