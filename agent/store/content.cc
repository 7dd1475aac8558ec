#include "agent/store/content.h"

#include <sys/stat.h>

#include "agent/store/archive.h"
#include "agent/store/download.h"
#include "agent/store/manifest.h"

namespace rayenv::agent {
namespace {

// The version in a download's record says who stored the download. Release 0.1.0 wrote a random
// version, so a download with any other version may also come from `rayenv prepare`.
constexpr const char* kStoredByCluster = "cluster";
constexpr const char* kStoredByPrepare = "prepared";

Result<Content> local_content(const fs::path& file) {
  struct stat info {};
  if (::stat(file.c_str(), &info) != 0 || ::access(file.c_str(), R_OK) != 0) {
    return system_error("cannot read the file").hint("a file:// archive must be on every node");
  }
  if (!S_ISREG(info.st_mode)) return error("the path is not a regular file");
  RAYENV_ASSIGN(hash, file_hash(file));
  return Content{.hash = hash, .file = file};
}

Result<Content> uploaded_content(const FetchContext& context, const Source& source) {
  RAYENV_ASSIGN(bytes, context.gcs.get_package(source.uri, context.stop));
  const auto hash = content_hash(bytes);
  return Content{.hash = hash, .bytes = std::move(bytes)};
}

Status publish_download(Store::Lease& lease, const std::string& server_version) {
  RAYENV_ASSIGN(hash, file_hash(lease.path() / "file"));
  RAYENV_TRY(write_file(lease.path() / "hash", hash));
  RAYENV_TRY(write_file(lease.path() / "version", server_version));
  return lease.publish();
}

Result<Content> remote_content(const FetchContext& context, const Source& source,
                               bool has_fallback) {
  using Outcome = Download::Outcome;
  // A new random version matches no stored copy, so the server is always asked.
  RAYENV_ASSIGN(lease, context.store.open(
                           {kDownloadsOwner, source.uri, context.request.label, new_copy_name()},
                           context.stop));
  const auto previous = lease->previous();
  const auto stored_by = lease->previous_version();
  const bool serves_offline =
      !previous.empty() && (stored_by != kStoredByCluster || names_fixed_content(source));
  const auto known = previous.empty() ? "" : read_file(previous / "version").value_or("");
  RAYENV_ASSIGN(answer, download({context.python, source.uri, lease->path() / "file", known,
                                  has_fallback || serves_offline, context.stop}));
  const bool is_prepared = context.request.is_prepared || stored_by == kStoredByPrepare;
  if (answer.outcome == Outcome::kSaved) {
    lease->set_version(is_prepared ? kStoredByPrepare : kStoredByCluster);
    RAYENV_TRY(publish_download(*lease, answer.detail));
  } else if (answer.outcome == Outcome::kOutdated) {
    lease->retire_previous();
    return Content{.status = error(answer.detail), .is_changed = true};
  } else if (answer.outcome == Outcome::kUnchanged ||
             (answer.outcome == Outcome::kUnavailable && serves_offline && !has_fallback)) {
    lease->set_version(is_prepared ? kStoredByPrepare : stored_by);
    RAYENV_TRY(lease->keep_previous());
    if (answer.outcome == Outcome::kUnavailable && !names_fixed_content(source)) {
      context.notify("using the prepared copy of \"" + source.uri +
                     "\", as its server is not available: " + answer.detail);
    }
  } else {
    return error(answer.detail);
  }
  RAYENV_ASSIGN(hash, read_file(lease->path() / "hash"));
  const auto file = lease->path() / "file";
  return Content{.hash = hash, .file = file, .download = std::move(lease)};
}

Status save_content(const Content& content, const fs::path& file) {
  if (content.file.empty()) return write_file(file, content.bytes, 0644);
  std::error_code problem;
  fs::copy_file(content.file, file, problem);
  return problem ? system_error("cannot copy the file", problem.value()) : Status();
}

}  // namespace

Status Content::write_to(const fs::path& folder, const FetchContext& context, const Source& source,
                         uint32_t flags) const {
  const auto unpack = [&](const fs::path& archive) {
    return unpack_archive({context.python, archive, folder, (flags & RAYENV_FETCH_STRIP_TOP) != 0,
                           context.stop, context.notify});
  };
  Status outcome;
  if ((flags & RAYENV_FETCH_KEEP_FILE) != 0) {
    outcome = save_content(*this, folder / file_name(source));
  } else if (!file.empty()) {
    outcome = unpack(file);
  } else {
    const fs::path archive = folder.native() + ".archive";
    outcome = save_content(*this, archive);
    if (outcome.ok()) outcome = unpack(archive);
    ::unlink(archive.c_str());
  }
  if (outcome.ok() && source.scheme == "file" && file_hash(file).value_or("") != hash) {
    outcome = error("the file changed while it was being read");
  }
  // Drop a download that cannot be used, such as a sign-in page. Otherwise the server might later
  // report that download as unchanged.
  if (outcome.code() == RAYENV_FAILED && download) download->withdraw();
  return outcome;
}

Content read_content(const FetchContext& context, const Source& source, bool has_fallback) {
  auto content = source.scheme == "file"  ? local_content(source.file)
                 : source.scheme == "gcs" ? uploaded_content(context, source)
                                          : remote_content(context, source, has_fallback);
  return content.ok() ? std::move(*content) : Content{.status = content.status()};
}

std::string fallback_notice(const Source& source, const Status& failure) {
  return "using the copy of \"" + source.uri +
         "\" that this node already has, as the URI cannot be read now: " +
         failure.message().substr(0, failure.message().find('\n'));
}

}  // namespace rayenv::agent
