// runtime_env={"py_modules": [URI...]}. Ray's driver has already uploaded local ones as gcs://.
#include <rayenv/sdk.hpp>

#include "fingerprint.h"
#include "interpreter.h"
#include "packages.h"
#include "shelved_pip.h"

namespace rayenv::py_modules {
namespace {

bool is_wheel(const std::string& uri) {
  return uri.ends_with(".whl") || uri.substr(0, uri.find_first_of("?#")).ends_with(".whl");
}

// As in Ray, the wheel's dependencies go into its folder too.
Result<fs::path> install_wheel(const Call& call, const std::string& uri) {
  RAYENV_ASSIGN(wheel, call.unpack(uri, RAYENV_FETCH_KEEP_FILE));
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
  RAYENV_ASSIGN(chosen_python, shared::base_python(call));
  const auto python = call.fact(RAYENV_FACT_PLATFORM).ok() ? chosen_python : Strings{node_python};
  RAYENV_ASSIGN(key, shared::key_for_python(call, python));
  key.add_text(wheel.filename().string() + shared::file_fingerprint(wheel));
  key.add_flags(RAYENV_ENTRY_THIS_CLUSTER);  // Nothing pins its dependencies.
  RAYENV_ASSIGN(
      entry, call.store_entry(key.entry(wheel.filename()), [&](const fs::path& empty) -> Status {
        // Only this entry is sure to be visible to the command.
        const auto scratch = empty / "scratch";
        RAYENV_ASSIGN(pip, shared::shelved_pip(call, empty, scratch, key.build_digest()));
        fs::copy_file(wheel, scratch / wheel.filename());
        Command command{python, {"TMPDIR=" + scratch.string()}, scratch, true, true};
        append(command.args, pip);
        append(command.args, {"install", "--disable-pip-version-check", "--no-cache-dir",
                              scratch / wheel.filename(), "--target", empty / "modules"});
        RAYENV_TRY(call.run(command).context("cannot install " + wheel.filename().string()));
        fs::remove_all(scratch);
        return {};
      }));
  RAYENV_TRY(shared::compile_later(call, python, entry, entry / "modules"));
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
