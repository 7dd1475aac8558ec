#include "projects/packages.h"

namespace rayenv::shared {

Status check_uri(const Value& value) {
  RAYENV_ASSIGN(uri, value.string());
  if (uri.find("://") != std::string::npos) return {};
  return error(value.path() + " must be a URI, but is the path '" + uri + "'")
      .hint("give a local folder to ray.init, which uploads it, or use a file:// archive");
}

Status check_uris(const Value& list) {
  RAYENV_ASSIGN(items, list.list());
  for (const auto& item : items) RAYENV_TRY(check_uri(item));
  return {};
}

Result<fs::path> folder_of(const Call& call, const std::string& uri) {
  constexpr std::string_view kInPlace = "local://";
  if (!to_lower(uri).starts_with(kInPlace)) {
    // A gcs:// upload holds a folder's contents, so a single top-level folder is not stripped.
    return call.unpack(
        uri, RAYENV_FETCH_PROJECT | (uri.starts_with("gcs://") ? 0 : RAYENV_FETCH_STRIP_TOP));
  }
  const fs::path folder = uri.substr(kInPlace.size());
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) return folder;
  return error("the folder " + folder.string() + " does not exist")
      .hint("a local:// folder must be on every node");
}

}  // namespace rayenv::shared
