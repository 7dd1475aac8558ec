// runtime_env={"working_dir": URI}. Ray's driver has already uploaded a local folder as gcs://.
#include <rayenv/sdk.hpp>

#include "keys/fingerprint.h"
#include "keys/install_key.h"
#include "projects/packages.h"

namespace rayenv {
namespace {

// Returns the folder, or a symlink to it if its path has special characters. pip splits a
// requirement line after it substitutes the path, so a space or a '#' would break the line.
Result<fs::path> plain_name(const Call& call, const fs::path& folder) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("/._-").find(static_cast<char>(c)) != std::string::npos;
  };
  if (std::ranges::all_of(folder.native(), is_plain)) return folder;
  RAYENV_ASSIGN(session_dir, call.fact(RAYENV_FACT_NODE_SESSION_DIR));
  const auto link = fs::path(session_dir) / ("working_dir_" + shared::hash_text(folder.native()));
  if (::symlink(folder.c_str(), link.c_str()) == 0 || errno == EEXIST) return link;
  return system_error("cannot make the link " + link.string());
}

}  // namespace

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
    RAYENV_ASSIGN(name, plain_name(call, folder));
    RAYENV_TRY(call.set_env(shared::kWorkingDirVariable, name.native(), RAYENV_EDIT_SETUP_ONLY));
    return call.set_fact(RAYENV_FACT_WORKING_DIR, folder.native());
  }
};

}  // namespace rayenv

RAYENV_PLUGIN(rayenv::WorkingDir)
