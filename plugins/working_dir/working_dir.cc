// runtime_env={"working_dir": URI}. Ray's driver has already uploaded a local folder as gcs://.
#include <rayenv/sdk.hpp>

namespace rayenv {

struct WorkingDir {
  static constexpr Info kInfo{
      .name = "working_dir",
      .version = "1.0.0",
      .priority = 5,
      .field_schemas = R"({"working_dir": {"type": "string", "examples": ["local:///"]}})"};

  Status validate(Call& call) const {
    RAYENV_ASSIGN(uri, call.spec().string());
    if (uri.empty() || uri.find("://") != std::string::npos) return {};
    return error("working_dir must be a URI, but is the path '" + uri + "'")
        .hint("give a local folder to ray.init, which uploads it, or use a file:// archive");
  }

  Status create(Call& call) const {
    RAYENV_ASSIGN(uri, call.spec().string());
    if (uri.empty()) return {};
    RAYENV_ASSIGN(folder, locate(call, uri));
    RAYENV_TRY(call.set_cwd(folder));
    RAYENV_TRY(call.mount(folder));
    RAYENV_TRY(call.prepend_path("PYTHONPATH", folder, RAYENV_EDIT_KEEP_NODE));
    RAYENV_TRY(call.set_env("RAY_RUNTIME_ENV_CREATE_WORKING_DIR", folder.native(),
                            RAYENV_EDIT_SETUP_ONLY));
    return call.set_fact(RAYENV_FACT_WORKING_DIR, folder.native());
  }

  static Result<fs::path> locate(const Call& call, const std::string& uri) {
    constexpr std::string_view kInPlace = "local://";
    if (uri.starts_with(kInPlace)) return fs::path(uri.substr(kInPlace.size()));
    // An upload holds the folder's contents, so a lone folder in it is part of the project.
    return call.unpack(uri, uri.starts_with("gcs://") ? 0 : RAYENV_FETCH_STRIP_TOP);
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::WorkingDir)
