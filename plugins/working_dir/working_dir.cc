// runtime_env={"working_dir": URI}. Ray's driver has already uploaded a local folder as gcs://.
#include <rayenv/sdk.hpp>

#include "packages.h"

namespace rayenv {

struct WorkingDir {
  static constexpr Info kInfo{
      .name = "working_dir",
      .version = "1.0.0",
      .priority = 5,
      .field_schemas = R"({"working_dir": {"type": "string", "examples": ["local:///"]}})"};

  Status validate(Call& call) const {
    RAYENV_ASSIGN(uri, call.spec().string());
    return uri.empty() ? Status() : shared::check_uri(call.spec());
  }

  Status create(Call& call) const {
    RAYENV_ASSIGN(uri, call.spec().string());
    if (uri.empty()) return {};
    RAYENV_ASSIGN(folder, shared::folder_of(call, uri));
    RAYENV_TRY(call.set_cwd(folder));
    RAYENV_TRY(call.mount(folder));
    RAYENV_TRY(call.prepend_path("PYTHONPATH", folder, RAYENV_EDIT_KEEP_NODE));
    RAYENV_TRY(call.set_env("RAY_RUNTIME_ENV_CREATE_WORKING_DIR", folder.native(),
                            RAYENV_EDIT_SETUP_ONLY));
    return call.set_fact(RAYENV_FACT_WORKING_DIR, folder.native());
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::WorkingDir)
