#include "agent/store/manifest.h"

#include <dirent.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>
#include <future>
#include <memory>
#include <rayenv/text.hpp>
#include <span>

#include "agent/base/folders.h"

namespace rayenv::agent {
namespace {

constexpr std::string_view kHeader = "rayenv files 1\n";
constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kMaxManifestThreads = 4;
constexpr size_t kMinFoldersPerThread = 16;
constexpr const char* kNotHashed = "?";

// One item of a manifest. It is stored as the numbers, the hash and the path, separated by spaces
// and followed by a NUL.
struct File {
  int64_t mode = 0;  // The file type and the owner's permissions.
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
  int64_t links = 0;
  std::string hash = kNotHashed;
  std::string path = {};
};
using Files = std::vector<File>;

constexpr std::array kNumbers{&File::mode, &File::size, &File::modified_ns, &File::changed_ns,
                              &File::links};

std::string to_text(XXH128_hash_t hash) {
  std::array<char, 33> text{};
  std::snprintf(text.data(), text.size(), "%016llx%016llx",
                static_cast<unsigned long long>(hash.high64),
                static_cast<unsigned long long>(hash.low64));
  return text.data();
}

int64_t nanoseconds(const timespec& time) { return time.tv_sec * kSecond + time.tv_nsec; }

File file_of(const struct stat& info) {
  const int64_t mode = info.st_mode & (S_IFMT | S_IRWXU);
  if (S_ISDIR(info.st_mode)) return {mode};
  return {mode, info.st_size, nanoseconds(info.st_mtim), nanoseconds(info.st_ctim),
          static_cast<int64_t>(info.st_nlink)};
}

// Appends the direct children of `folder` to `files`, sorted by name.
Status list_one(const UniqueFd& root, const std::string& folder, Files& files) {
  const int fd = ::openat(root.get(), folder.empty() ? "." : folder.c_str(),
                          O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(fd < 0 ? nullptr : ::fdopendir(fd), ::closedir);
  if (!stream) return system_error("cannot read the folder '" + folder + "'");
  const auto first = static_cast<std::ptrdiff_t>(files.size());
  while (const auto* entry = ::readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == ".." || name == "__pycache__") continue;
    const auto path = (folder.empty() ? "" : folder + "/").append(name);
    struct stat info {};
    if (::fstatat(fd, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
      return system_error("cannot read '" + path + "'");
    }
    files.emplace_back(file_of(info)).path = path;
  }
  std::ranges::sort(files.begin() + first, files.end(), {}, &File::path);
  return {};
}

Result<Files> list_all(const UniqueFd& root, std::span<const std::string> folders) {
  Files files;
  for (const auto& folder : folders) RAYENV_TRY(list_one(root, folder, files));
  return files;
}

// Lists the tree breadth-first. This listing takes most of the time of reusing an env, so a level
// with many folders is divided among threads.
Result<Files> list_tree(const fs::path& folder) {
  const UniqueFd root(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!root) return system_error("cannot read the folder");
  Files files;
  for (Strings level{""}, next; !level.empty(); level = std::exchange(next, {})) {
    const size_t share = std::max(level.size() / kMaxManifestThreads + 1, kMinFoldersPerThread);
    std::vector<std::future<Result<Files>>> parts;
    for (size_t at = 0; at < level.size(); at += share) {
      parts.push_back(std::async(at == 0 ? std::launch::deferred : std::launch::async, list_all,
                                 std::cref(root),
                                 std::span(level).subspan(at, std::min(share, level.size() - at))));
    }
    for (auto& part : parts) {
      RAYENV_ASSIGN(found, part.get());
      for (auto& file : found) {
        if (S_ISDIR(file.mode)) next.push_back(file.path);
        files.push_back(std::move(file));
      }
    }
  }
  return files;
}

std::string hash_of(const fs::path& folder, const File& file) {
  std::error_code ignored;
  if (S_ISLNK(file.mode)) {
    return content_hash(fs::read_symlink(folder / file.path, ignored).native());
  }
  return S_ISREG(file.mode) ? file_hash(folder / file.path).value_or("-") : "-";
}

Status save(const Files& files, const fs::path& manifest) {
  std::string text(kHeader);
  for (const auto& file : files) {
    for (const auto number : kNumbers) text.append(std::to_string(file.*number)).push_back(' ');
    text.append(file.hash).append(" ").append(file.path).push_back('\0');
  }
  return replace_file(manifest, text);
}

Result<Files> load(const fs::path& manifest) {
  const auto damaged = error("its list of files is damaged");
  const auto text = read_file(manifest);
  if (!text.ok() || !text->starts_with(kHeader)) return damaged;
  Files files;
  for (auto rest = std::string_view(*text).substr(kHeader.size()); !rest.empty();) {
    auto& file = files.emplace_back();
    for (const auto number : kNumbers) {
      const auto [end, problem] = std::from_chars(rest.begin(), rest.end(), file.*number);
      if (problem != std::errc() || end == rest.end()) return damaged;
      rest = {end + 1, rest.end()};
    }
    const auto space = rest.find(' ');
    const auto end = rest.find('\0');
    if (end == std::string_view::npos || space > end) return damaged;
    file.hash = rest.substr(0, space);
    file.path = rest.substr(space + 1, end - space - 1);
    rest.remove_prefix(end + 1);
  }
  return files;
}

// Allows for container image layers, which keep file times only in whole seconds.
bool same_time(int64_t then_ns, int64_t now_ns) {
  return now_ns == then_ns || (now_ns % kSecond == 0 && std::abs(now_ns - then_ns) < kSecond);
}

bool looks_same(const File& was, const File& now) {
  return was.mode == now.mode && was.size == now.size &&
         same_time(was.modified_ns, now.modified_ns);
}

// Adding a hard link also changes a file's ctime, so a new ctime is suspicious only if the link
// count is unchanged.
bool is_in_doubt(const File& was, const File& now) {
  return was.changed_ns != now.changed_ns && was.links == now.links;
}

Status compare_names(const Files& then, const Files& now) {
  const auto [old_one, new_one] = std::ranges::mismatch(then, now, {}, &File::path, &File::path);
  if (old_one == then.end() && new_one == now.end()) return {};
  const bool removed = old_one != then.end() && std::ranges::find(new_one, now.end(), old_one->path,
                                                                  &File::path) == now.end();
  return error(removed ? "'" + old_one->path + "' was removed"
                       : "'" + new_one->path + "' was added");
}

}  // namespace

std::string content_hash(std::string_view bytes) {
  return to_text(XXH3_128bits(bytes.data(), bytes.size()));
}

Result<std::string> file_hash(const fs::path& file) {
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd) return system_error("cannot read the file");
  XXH3_state_t state;
  XXH3_128bits_reset(&state);
  std::array<char, 65536> buffer;
  while (const auto count = ::read(fd.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) return system_error("cannot read the file");
    if (count > 0) XXH3_128bits_update(&state, buffer.data(), static_cast<size_t>(count));
  }
  return to_text(XXH3_128bits_digest(&state));
}

Status write_manifest(const fs::path& folder, const fs::path& manifest) {
  RAYENV_ASSIGN(files, list_tree(folder));
  return save(files, manifest);
}

Status add_hashes(const fs::path& folder, const fs::path& manifest) {
  RAYENV_ASSIGN(files, load(manifest));
  for (auto& file : files) {
    const auto hash = hash_of(folder, file);
    struct stat info {};
    if (::lstat((folder / file.path).c_str(), &info) != 0) continue;
    if (const auto now = file_of(info); looks_same(file, now) && !is_in_doubt(file, now)) {
      file.hash = hash;
    }
  }
  return save(files, manifest);
}

Status check_manifest(const fs::path& folder, const fs::path& manifest, Check check) {
  auto loaded = std::async(std::launch::async, load, manifest);
  RAYENV_ASSIGN(now, list_tree(folder));
  RAYENV_ASSIGN(then, loaded.get());
  RAYENV_TRY(compare_names(then, now));
  bool reread = false;
  for (size_t i = 0; i < now.size(); ++i) {
    auto& was = then[i];
    const auto& file = now[i];
    const auto changed = [&] { return error("'" + file.path + "' was changed"); };
    if (!looks_same(was, file)) return changed();
    const bool in_doubt = is_in_doubt(was, file);
    if (!in_doubt && check == Check::kQuick) continue;
    if (was.hash == kNotHashed) {
      if (in_doubt) return changed();
      continue;
    }
    if (hash_of(folder, file) != was.hash) {
      // Touch the file, so that the quick check also fails in other folders that hard-link it.
      ::utimensat(AT_FDCWD, (folder / file.path).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
      return changed();
    }
    was.changed_ns = file.changed_ns;
    was.links = file.links;
    reread = true;
  }
  if (reread) (void)save(then, manifest);  // If this fails, the next check rereads the files.
  return {};
}

}  // namespace rayenv::agent
