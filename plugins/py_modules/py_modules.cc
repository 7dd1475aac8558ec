// runtime_env={"py_modules": [URI...]}. Ray's driver has already uploaded local modules as gcs://.
#include <sys/file.h>

#include <rayenv/sdk.hpp>

#include "installs/install_inputs.h"
#include "installs/interpreter.h"
#include "keys/fingerprint.h"
#include "projects/packages.h"
#include "virtualenv/shelved_pip.h"

namespace rayenv::py_modules {
namespace {

constexpr size_t kNameSize = 16;

bool is_wheel(const std::string& uri) {
  return uri.ends_with(".whl") || uri.substr(0, uri.find_first_of("?#")).ends_with(".whl");
}

// Locks the wheel so that one setup at a time installs it. Closing the descriptor unlocks it.
Result<UniqueFd> lock_wheel(const Call& call, const fs::path& wheel) {
  UniqueFd file(::open(wheel.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return system_error("cannot read " + wheel.string());
  while (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    RAYENV_TRY(call.wait(std::chrono::milliseconds(20)));
  }
  return file;
}

// Installs the wheel next to its file in Ray's session folder, and returns the install's folder.
Result<fs::path> install_beside(const Call& call, const fs::path& wheel, const Strings& python) {
  RAYENV_ASSIGN(key, shared::key_for_python(call, python, shared::KeyFormat::kCurrent));
  const auto request = key.finish();
  const shared::InstallInputs inputs(call, request);
  RAYENV_ASSIGN(variables, inputs.all_variables());
  RAYENV_ASSIGN(cluster, shared::cluster_name(call));
  const auto project = wheel.parent_path();
  const auto without_builds = project / shared::hash_text(request.key).substr(0, kNameSize);
  const auto with_builds =
      project / shared::hash_text(request.key + variables).substr(0, kNameSize);
  RAYENV_ASSIGN(lock, lock_wheel(call, wheel));
  for (const auto& folder : {without_builds, with_builds}) {
    if (lock && fs::exists(folder)) return folder;
  }
  const auto draft = project / "draft";
  fs::remove_all(draft);
  fs::create_directory(draft);
  RAYENV_ASSIGN(scratch, shared::Scratch::make(call));
  const Strings args{"install",        "--disable-pip-version-check",
                     "--no-cache-dir", wheel,
                     "--target",       draft / "modules"};
  const auto digest = shared::hash_text(request.build_key + variables + cluster);
  auto status = shared::run_pip(call, *scratch, {python, args, draft, digest});
  // Retry without the job's env_vars, which may be meant only for its pip field. Ray's agent
  // installs the wheel without them.
  if (status.code() == RAYENV_FAILED && call.runtime_env().contains("env_vars")) {
    fs::remove_all(draft / "modules");
    const auto nodes_digest = shared::hash_text(digest + " without env_vars");
    const shared::PipRun as_ray{python, args, draft, nodes_digest, {}, false};
    if (shared::run_pip(call, *scratch, as_ray).ok()) status = {};
  }
  if (!status.ok()) fs::remove_all(draft);
  RAYENV_TRY(status.context("cannot install " + wheel.filename().string()));
  const auto& folder = shared::pip_has_built(*scratch) ? with_builds : without_builds;
  fs::rename(draft, folder);
  return folder;
}

// As in Ray, the wheel's dependencies are installed in the same folder as the wheel.
Result<fs::path> install_wheel(const Call& call, const std::string& uri) {
  RAYENV_ASSIGN(wheel, call.unpack(uri, RAYENV_FETCH_KEEP_FILE | RAYENV_FETCH_PROJECT));
  RAYENV_ASSIGN(node_python, call.fact(RAYENV_FACT_NODE_PYTHON));
  RAYENV_ASSIGN(chosen_python, shared::base_python(call));
  const auto python = call.fact(RAYENV_FACT_PLATFORM).ok() ? chosen_python : Strings{node_python};
  RAYENV_ASSIGN(folder, install_beside(call, wheel, python));
  RAYENV_TRY(shared::compile_later(call, python, folder, folder / "modules"));
  return folder / "modules";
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
