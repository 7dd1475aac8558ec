#include "keys/fingerprint.h"

#include <fts.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <map>
#include <memory>
#include <rayenv/text.hpp>

namespace rayenv::shared {
namespace {

constexpr size_t kMaxRepositoryFiles = 10000;

std::string to_text(XXH128_hash_t hash) {
  return std::to_string(hash.high64) + std::to_string(hash.low64);
}

// Returns the offset of a zip's central directory, or 0. That directory has each member's checksum,
// so the rest of the file need not be read.
off_t central_directory_offset(const UniqueFd& file, off_t size) {
  std::array<unsigned char, 22> end{};
  const auto count = static_cast<off_t>(end.size());
  if (size < count || ::pread(file.get(), end.data(), end.size(), size - count) != count ||
      std::memcmp(end.data(), "PK\5\6", 4) != 0) {
    return 0;
  }
  const off_t start = end[16] | end[17] << 8 | end[18] << 16 | off_t{end[19]} << 24;
  return start < size && start != UINT32_MAX ? start : 0;
}

using Files = std::map<std::string, fs::path>;  // Keyed by the path relative to the folder.

// `wanted` gets each entry and its depth, and returns whether to list the file or enter the folder.
template <class Wanted>
Files files_in(const fs::path& folder, size_t most, const Wanted& wanted) {
  Files files;
  std::error_code problem;
  constexpr auto kOptions = fs::directory_options::skip_permission_denied |
                            fs::directory_options::follow_directory_symlink;
  for (fs::recursive_directory_iterator entry(folder, kOptions, problem), end;
       !problem && entry != end && files.size() <= most; entry.increment(problem)) {
    std::error_code ignored;
    // Following a link to an ancestor folder would never end.
    const bool loops = entry->is_symlink(ignored) && entry->is_directory(ignored) &&
                       (fs::canonical(entry->path().parent_path(), ignored) / "")
                           .native()
                           .starts_with((fs::canonical(entry->path(), ignored) / "").native());
    if (loops || !wanted(*entry, entry.depth())) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored)) {
      files[entry->path().lexically_relative(folder)] = entry->path();
    }
  }
  return files;
}

std::string fingerprint_of(const Files& files) {
  std::string text;
  for (const auto& [name, path] : files) {
    text += name + (::access(path.c_str(), X_OK) == 0 ? "*" : " ") + file_fingerprint(path) + '\0';
  }
  return hash_text(text);
}

Strings links_in(const std::string& page) {
  constexpr std::string_view kStart = "href=";
  Strings links;
  for (size_t at = page.find(kStart); at != std::string::npos; at = page.find(kStart, at)) {
    at += kStart.size();
    if (page[at] != '"' && page[at] != '\'') continue;
    auto link = page.substr(at + 1, page.find(page[at], at + 1) - at - 1);
    if (link.starts_with("file://")) link.erase(0, std::strlen("file://"));
    links.push_back(link);
  }
  return links;
}

// File names spell a package's name with varying case and separators.
std::string normalize_name(const std::string& name) {
  auto text = to_lower(name);
  std::ranges::replace_if(
      text, [](char c) { return c == '_' || c == '.'; }, '-');
  return text;
}

bool is_page(const fs::path& file) { return file.extension().native().starts_with(".htm"); }

}  // namespace

std::string hash_text(std::string_view text) {
  return to_text(XXH3_128bits(text.data(), text.size()));
}

std::string file_fingerprint(const fs::path& file) {
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info {};
  if (!fd || ::fstat(fd.get(), &info) != 0 || !S_ISREG(info.st_mode)) return "";
  XXH3_state_t state;
  XXH3_128bits_reset(&state);
  std::array<char, 65536> buffer;
  auto at = file.extension() == ".whl" ? central_directory_offset(fd, info.st_size) : 0;
  for (ssize_t count = 0; (count = ::pread(fd.get(), buffer.data(), buffer.size(), at)) > 0;) {
    XXH3_128bits_update(&state, buffer.data(), static_cast<size_t>(count));
    at += count;
  }
  return to_text(XXH3_128bits_digest(&state));
}

std::string project_fingerprint(const fs::path& folder) {
  return fingerprint_of(files_in(folder, SIZE_MAX, [](const fs::directory_entry& entry, int depth) {
    static const Strings kTools{".git",          ".hg",         ".mypy_cache", ".nox",
                                ".pytest_cache", ".ruff_cache", ".tox",        "__pycache__"};
    const std::string name = entry.path().filename();
    // setuptools writes these folders. The rest of build/ may be another tool's output that goes
    // into the package.
    const bool is_built = depth == 1 && entry.path().parent_path().filename() == "build" &&
                          (name == "lib" || name.starts_with("lib.") || name.starts_with("temp.") ||
                           name.starts_with("bdist.") || name.starts_with("scripts-"));
    std::error_code ignored;
    return !entry.is_directory(ignored) ||
           !(contains(kTools, name) || name.ends_with(".egg-info") || is_built ||
             fs::exists(entry.path() / "pyvenv.cfg", ignored));
  }));
}

std::string repository_fingerprint(const fs::path& folder, int depth) {
  auto files =
      files_in(folder, kMaxRepositoryFiles, [&](const fs::directory_entry& entry, int level) {
        static const Strings kEndings{".bz2", ".gz",  ".htm", ".html", ".json",
                                      ".tar", ".tgz", ".whl", ".xz",   ".zip"};
        std::error_code ignored;
        return entry.is_directory(ignored) ? level < depth
                                           : contains(kEndings, entry.path().extension().native());
      });
  for (const auto& [name, page] : decltype(files)(files)) {
    if (files.size() > kMaxRepositoryFiles || !is_page(page)) continue;
    for (const auto& link : links_in(read_file(page).value_or(""))) {
      if (link.find_first_of("#:") == std::string::npos)
        files[name + " " + link] = page.parent_path() / link;
    }
  }
  return files.size() > kMaxRepositoryFiles ? "" : fingerprint_of(files);
}

std::string packages_fingerprint(const fs::path& repository, int depth, const Strings& prefixes) {
  Strings starts;
  std::ranges::transform(prefixes, std::back_inserter(starts), normalize_name);
  const auto is_wanted = [&](const fs::path& file) {
    const auto name = normalize_name(file.filename());
    return std::ranges::any_of(starts, [&](const auto& start) { return name.starts_with(start); });
  };
  const auto is_wanted_folder = [&](const fs::path& folder) {
    const auto name = normalize_name(folder.filename()) + "-";
    return std::ranges::any_of(starts, [&](const auto& start) { return start.starts_with(name); });
  };
  auto found = files_in(repository, SIZE_MAX, [&](const fs::directory_entry& entry, int level) {
    std::error_code ignored;
    return entry.is_directory(ignored) ? level < depth && is_wanted_folder(entry.path())
                                       : is_page(entry.path()) || is_wanted(entry.path());
  });
  if (is_page(repository)) found[""] = repository;
  Files files;
  for (const auto& [name, file] : found) {
    if (!is_page(file)) files[name] = file;
    for (const auto& link : is_page(file) ? links_in(read_file(file).value_or("")) : Strings()) {
      // A link with a hash or a host names no local file, so only its text is hashed.
      if (is_wanted(link.substr(0, link.find_first_of("#?")))) {
        files[name + " " + link] = file.parent_path() / link;
      }
    }
  }
  return fingerprint_of(files);
}

std::string virtualenv_stamp(const fs::path& root) {
  Strings tops;
  for (const char* name : {"bin", "etc", "include", "lib", "pyvenv.cfg", "share"}) {
    tops.push_back(root / name);
  }
  std::vector<char*> paths;
  for (auto& top : tops) paths.push_back(top.data());
  paths.push_back(nullptr);
  const std::unique_ptr<FTS, int (*)(FTS*)> tree(
      ::fts_open(paths.data(), FTS_PHYSICAL | FTS_NOCHDIR, nullptr), ::fts_close);
  uint64_t sum = 0;  // A sum does not depend on the order of a folder's entries.
  while (auto* entry = tree ? ::fts_read(tree.get()) : nullptr) {
    if (entry->fts_info == FTS_D && std::strcmp(entry->fts_name, "__pycache__") == 0) {
      ::fts_set(tree.get(), entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_F) {
      // Whole seconds are used, since an image's layers keep no finer times.
      const std::array<int64_t, 2> numbers{entry->fts_statp->st_size, entry->fts_statp->st_mtime};
      sum += XXH3_64bits_withSeed(entry->fts_path, entry->fts_pathlen,
                                  XXH3_64bits(numbers.data(), sizeof(numbers)));
    }
  }
  return std::to_string(sum);
}

}  // namespace rayenv::shared
