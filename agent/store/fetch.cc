#include "agent/store/fetch.h"

#include <sys/stat.h>

#include <charconv>

#include "agent/store/archive.h"
#include "agent/store/download.h"

namespace rayenv::agent {
namespace {

struct Source {
  std::string uri;
  std::string scheme;
  fs::path file = {};  // For file://.
};

std::string percent_decoded(std::string text) {
  for (size_t at = text.find('%'); at < text.size() - 2; at = text.find('%', at + 1)) {
    unsigned byte = 0;
    const char* end = text.data() + at + 3;
    if (std::from_chars(text.data() + at + 1, end, byte, 16).ptr == end && byte != 0) {
      text.replace(at, 3, 1, static_cast<char>(byte));
    }
  }
  return text;
}

Result<Source> locate(const std::string& uri) {
  if (uri.find('\0') != std::string::npos) return error("it holds a NUL byte");
  const auto end = uri.find("://");
  Source source{uri, end == std::string::npos ? "" : to_lower(uri.substr(0, end))};
  Strings known{"gcs", "file"};
  append(known, remote_schemes());
  if (!contains(known, source.scheme)) {
    return error("its scheme is not known").hint(suggest(source.scheme, known));
  }
  if (source.scheme == "file") {
    // Ray 2.54 takes the path as it is written, and 2.61 decodes it.
    source.file = uri.substr(end + 3);
    std::error_code ignored;
    if (source.file.native().size() > 2 && !fs::exists(source.file, ignored)) {
      source.file = percent_decoded(source.file);
    }
  }
  return source;
}

fs::path file_name(const Source& source) {
  const auto name = !source.file.empty()
                        ? source.file.filename()
                        : fs::path(source.uri.substr(0, source.uri.find_first_of("?#"))).filename();
  return name.empty() || name == "." || name == ".." ? "file" : fs::path(name);
}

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

Status save(const FetchContext& context, const Source& source, const fs::path& file) {
  if (source.scheme == "gcs") {
    RAYENV_ASSIGN(bytes, context.gcs.get_package(source.uri, context.stop));
    return write_file(file, bytes, 0644);
  }
  if (source.scheme != "file") return download(context.python, source.uri, file, context.stop);
  std::error_code problem;
  fs::copy_file(source.file, file, problem);
  return problem ? system_error("cannot copy it", problem.value()) : Status();
}

Status unpack(const FetchContext& context, const Source& source, const fs::path& folder,
              bool strip_top) {
  if (source.scheme == "file") return unpack_archive(source.file, folder, strip_top, context.stop);
  if (source.scheme == "gcs") {
    RAYENV_ASSIGN(bytes, context.gcs.get_package(source.uri, context.stop));
    return unpack_archive(std::string_view(bytes), folder, strip_top, context.stop);
  }
  const fs::path file = folder.string() + ".download";
  auto status = save(context, source, file);
  if (status.ok()) status = unpack_archive(file, folder, strip_top, context.stop);
  ::unlink(file.c_str());
  return status;
}

Result<Fetched> fetch_once(const FetchContext& context, const std::string& uri, uint32_t flags) {
  const bool keep = (flags & RAYENV_FETCH_KEEP_FILE) != 0;
  const bool strip_top = (flags & RAYENV_FETCH_STRIP_TOP) != 0;
  RAYENV_ASSIGN(source, locate(uri));
  std::string key = (keep ? "kept " : strip_top ? "stripped " : "whole ") + uri;
  if (source.scheme == "file") {
    RAYENV_ASSIGN(version, version_of(source.file));
    key += " " + version;
  }
  RAYENV_ASSIGN(lease, context.store.open(context.owner, key, context.stop, /*fetched=*/true));
  const auto path = keep ? lease->entry().path / file_name(source) : lease->entry().path;
  if (!lease->ready()) {
    RAYENV_TRY(keep ? save(context, source, path) : unpack(context, source, path, strip_top));
    lease->publish();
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
