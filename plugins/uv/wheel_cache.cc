#include "wheel_cache.h"

#include <map>
#include <rayenv/value.hpp>

#include "fingerprint.h"

namespace rayenv::uv {
namespace {

// In uv's cache, a wheel is a link wheels-vN/.../NAME/VERSION-TAGS to a folder archive-vN/ID, and a
// file of that name with ".http" that holds its URL and the reply's headers. A uv with another
// layout finds nothing, and downloads. On the shelf it is
// wheel-NAME-HASH/{about.json,archive,pointer}.
constexpr int kFormat = 1;
constexpr std::string_view kItemStart = "wheel-";

std::vector<fs::path> folders_named(const fs::path& parent, std::string_view start) {
  std::vector<fs::path> found;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    if (entry.path().filename().native().starts_with(start)) found.push_back(entry.path());
  }
  return found;
}

bool may_hold_secret(const std::string& pointer, const Strings& secrets) {
  const auto is_text = [](char c) { return c > ' ' && c <= '~'; };
  for (size_t at = pointer.find("://"); at != std::string::npos; at = pointer.find("://", at + 1)) {
    const auto start = pointer.begin() + static_cast<std::ptrdiff_t>(at);
    const std::string url(start, std::find_if_not(start, pointer.end(), is_text));
    if (url.find_first_of("?@") != std::string::npos) return true;
  }
  return std::ranges::any_of(
      secrets, [&](const auto& secret) { return pointer.find(secret) != std::string::npos; });
}

void keep_wheel(const fs::path& cache, const fs::path& link, const fs::path& shelf,
                const Strings& secrets) {
  const auto archive = (link.parent_path() / fs::read_symlink(link)).lexically_normal();
  const auto pointer = read_file(link.native() + ".http");
  if (!pointer.ok() || may_hold_secret(*pointer, secrets)) return;
  if (fs::is_symlink(archive)) {  // It is on the shelf already. uv locks a wheel that it uses.
    if (!fs::exists(link.native() + ".lock")) return;
    return fs::last_write_time(fs::read_symlink(archive).parent_path(),
                               fs::file_time_type::clock::now());
  }
  const auto name = std::string(kItemStart) + link.parent_path().filename().native() + "-" +
                    shared::hash_text(archive.native());
  const auto draft = shelf / ("." + name);
  fs::create_directory(draft);
  if (::rename(archive.c_str(), (draft / "archive").c_str()) != 0) {
    fs::copy(archive, draft / "archive", fs::copy_options::recursive);
  }
  const Json about{{"format", kFormat},
                   {"link", link.lexically_relative(cache).native()},
                   {"archive", archive.lexically_relative(cache).native()}};
  if (write_file(draft / "pointer", *pointer).ok() &&
      write_file(draft / "about.json", to_json_text(about)).ok()) {
    fs::rename(draft, shelf / name);
  }
}

}  // namespace

void lend_wheels(const fs::path& shelf, const fs::path& cache) {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  for (const auto& item : folders_named(shelf, kItemStart)) {
    newest_first.emplace(fs::last_write_time(item), item);
  }
  for (const auto& [time, item] : newest_first) {
    const auto about = Json::parse(read_file(item / "about.json").value_or(""), nullptr, false);
    if (Value(about, "")["format"].json() != kFormat) continue;
    const auto link = cache / about["link"].get<std::string>();
    const auto archive = cache / about["archive"].get<std::string>();
    if (fs::is_symlink(link) || fs::is_symlink(archive)) continue;
    for (const auto& path : {link, archive}) fs::create_directories(path.parent_path());
    fs::create_directory_symlink(item / "archive", archive);
    fs::create_directory_symlink(archive, link);
    fs::copy_file(item / "pointer", link.native() + ".http");
  }
}

void keep_wheels(const fs::path& cache, const fs::path& shelf, const Strings& secrets) {
  for (const auto& bucket : folders_named(cache, "wheels-v")) {
    for (const auto& entry : fs::recursive_directory_iterator(bucket)) {
      if (entry.is_symlink()) keep_wheel(cache, entry.path(), shelf, secrets);
    }
  }
}

bool has_source_builds(const fs::path& cache) {
  for (const char* start : {"sdists-v", "built-wheels-v"}) {
    for (const auto& bucket : folders_named(cache, start)) {
      const auto is_folder = [](const fs::directory_entry& entry) { return entry.is_directory(); };
      if (std::any_of(fs::directory_iterator(bucket), {}, is_folder)) return true;
    }
  }
  return false;
}

}  // namespace rayenv::uv
