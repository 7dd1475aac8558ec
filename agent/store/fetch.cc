#include "agent/store/fetch.h"

#include <sys/stat.h>

#include <rayenv/text.hpp>

#include "agent/store/archive.h"

namespace rayenv::agent {
namespace {

constexpr std::string_view kFileScheme = "file://";

// Text that changes whenever the file's content may have.
Result<std::string> version_of(const fs::path& file) {
  struct stat info {};
  if (::stat(file.c_str(), &info) != 0 || ::access(file.c_str(), R_OK) != 0) {
    return system_error("cannot read it").hint("a file:// archive must be on every node");
  }
  if (!S_ISREG(info.st_mode)) return error("it is not a file");
  return join({std::to_string(info.st_ino), std::to_string(info.st_size),
               std::to_string(info.st_ctim.tv_sec), std::to_string(info.st_ctim.tv_nsec)},
              " ");
}

Result<std::unique_ptr<Store::Lease>> fetch(Store& store, Gcs& gcs, const std::string& uri,
                                            bool strip_top, const std::stop_token& stop) {
  std::string key = (strip_top ? "stripped " : "whole ") + uri;
  fs::path file;
  if (uri.starts_with(kFileScheme)) {
    file = uri.substr(kFileScheme.size());  // Ray does not percent-decode it either.
    RAYENV_ASSIGN(version, version_of(file));
    key += " " + version;
  } else if (!uri.starts_with("gcs://")) {
    return error("rayenv fetches only gcs:// and file:// URIs")
        .hint("pass a local folder or archive, which Ray's driver uploads, or a file:// URI");
  }
  RAYENV_ASSIGN(lease, store.open("", key, stop));
  if (lease->ready()) return std::move(lease);
  if (file.empty()) {
    RAYENV_ASSIGN(bytes, gcs.get_package(uri, stop));
    RAYENV_TRY(unpack_archive(std::string_view(bytes), lease->entry().path, strip_top, stop));
  } else {
    RAYENV_TRY(unpack_archive(file, lease->entry().path, strip_top, stop));
  }
  lease->publish();
  return std::move(lease);
}

}  // namespace

Result<std::unique_ptr<Store::Lease>> fetch_archive(Store& store, Gcs& gcs, const std::string& uri,
                                                    bool strip_top, const std::stop_token& stop) {
  auto lease = fetch(store, gcs, uri, strip_top, stop);
  if (!lease.ok()) return lease.status().context("cannot use \"" + uri + "\"");
  return lease;
}

}  // namespace rayenv::agent
