#include "agent/store/fetch.h"

#include <sys/stat.h>

#include "agent/store/archive.h"
#include "agent/store/download.h"
#include "agent/store/manifest.h"
#include "agent/store/source.h"

namespace rayenv::agent {
namespace {

// What the source holds now.
struct Content {
  std::string hash;
  std::string bytes = {};  // Unless they are in `file`.
  fs::path file = {};
  std::unique_ptr<Store::Lease> download = {};
};

Result<Content> local_content(const fs::path& file) {
  struct stat info {};
  if (::stat(file.c_str(), &info) != 0 || ::access(file.c_str(), R_OK) != 0) {
    return system_error("cannot read it").hint("a file:// archive must be on every node");
  }
  if (!S_ISREG(info.st_mode)) return error("it is not a file");
  RAYENV_ASSIGN(hash, file_hash(file));
  return Content{.hash = hash, .file = file};
}

// The download is an entry of its own, so that a folder that was written to can be made again.
Result<Content> remote_content(const FetchContext& context, const std::string& uri) {
  const auto once = new_copy_name();  // No other tenant or version, so the server is always asked.
  RAYENV_ASSIGN(lease, context.store.open({kDownloadsOwner,
                                           uri,
                                           context.request.label,
                                           {once},
                                           [&]() -> Result<std::string> { return once; }},
                                          context.stop));
  const auto previous = lease->previous();
  const auto known = previous.empty() ? "" : read_file(previous / "version").value_or("");
  RAYENV_ASSIGN(answer, download(context.python, uri, lease->path() / "file", known, context.stop));
  if (answer.outcome == Download::Outcome::kSaved) {
    RAYENV_ASSIGN(hash, file_hash(lease->path() / "file"));
    RAYENV_TRY(write_file(lease->path() / "hash", hash));
    RAYENV_TRY(write_file(lease->path() / "version", answer.detail));
    RAYENV_TRY(lease->publish());
  } else if (previous.empty()) {
    return error(answer.detail);
  } else {
    RAYENV_TRY(lease->keep_previous());
    if (answer.outcome == Download::Outcome::kUnreachable) {
      context.notify("using the stored copy of \"" + uri +
                     "\", which may be old, as its server cannot be reached: " + answer.detail);
    }
  }
  RAYENV_ASSIGN(hash, read_file(lease->path() / "hash"));
  const auto file = lease->path() / "file";
  return Content{.hash = hash, .file = file, .download = std::move(lease)};
}

Result<Content> content_of(const FetchContext& context, const Source& source) {
  if (source.scheme == "file") return local_content(source.file);
  if (source.scheme != "gcs") return remote_content(context, source.uri);
  // Its name is no proof: Ray names a wheel by its file, and hashes no folder's modes or own name.
  RAYENV_ASSIGN(bytes, context.gcs.get_package(source.uri, context.stop));
  const auto hash = content_hash(bytes);
  return Content{.hash = hash, .bytes = std::move(bytes)};
}

Status save(const Content& content, const fs::path& file) {
  if (content.file.empty()) return write_file(file, content.bytes, 0644);
  std::error_code problem;
  fs::copy_file(content.file, file, problem);
  return problem ? system_error("cannot copy it", problem.value()) : Status();
}

Result<Fetched> fetch_once(const FetchContext& context, const std::string& uri, uint32_t flags) {
  const bool keep = (flags & RAYENV_FETCH_KEEP_FILE) != 0;
  const bool strip_top = (flags & RAYENV_FETCH_STRIP_TOP) != 0;
  RAYENV_ASSIGN(source, locate(uri));
  auto request = context.request;
  request.owner += kFetchedEnding;
  request.key = (keep ? "kept " : strip_top ? "stripped " : "whole ") + uri;
  Content content;
  request.version = [&, &wanted = source]() -> Result<std::string> {
    RAYENV_ASSIGN(found, content_of(context, wanted));
    content = std::move(found);
    return content.hash;
  };
  RAYENV_ASSIGN(lease, context.store.open(request, context.stop));
  const auto path = keep ? lease->path() / file_name(source) : lease->path();
  if (!lease->ready()) {
    const auto archive = content.file.empty() ? ArchiveSource(std::string_view(content.bytes))
                                              : ArchiveSource(content.file);
    auto status =
        keep ? save(content, path) : unpack_archive(archive, path, strip_top, context.stop);
    if (status.ok() && source.scheme == "file" &&
        file_hash(source.file).value_or("") != content.hash) {
      status = error("it changed while it was being read");
    }
    // Such as a sign-in page, which the server might later call unchanged.
    if (!status.ok() && content.download) content.download->withdraw();
    RAYENV_TRY(status);
    RAYENV_TRY(lease->publish());
  }
  return Fetched{std::move(lease), path};
}

}  // namespace

Result<Fetched> fetch(const FetchContext& context, const std::string& uri, uint32_t flags) {
  auto fetched = fetch_once(context, uri, flags);
  if (!fetched.ok()) return fetched.status().context("cannot use \"" + uri + "\"");
  return fetched;
}

}  // namespace rayenv::agent
