#include "wheel_cache.h"

#include <map>
#include <rayenv/value.hpp>
#include <set>

#include "keys/fingerprint.h"

namespace rayenv::uv {
namespace {

// In uv's cache, a wheel is a link wheels-vN/.../NAME/VERSION-TAGS to a folder archive-vN/ID. Two
// files named like the link, with these suffixes, hold the wheel's URL and metadata. A uv with
// another layout finds nothing and downloads the wheel. In the wheel cache, wheel-NAME-HASH/ holds
// the archive folder, both files and about.json.
constexpr const char* kUrlEnding = ".http";
constexpr const char* kMetadataEnding = ".msgpack";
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

// A private index may have a token in its URL's path. A short name, a word, the package's name and
// the hash in PyPI's paths do not count as tokens.
bool may_be_token(const std::string& folder, const std::string& package) {
  constexpr size_t kShortestToken = 12;
  constexpr size_t kPypiHashDigits = 60;
  const auto has_only = [&](const char* letters) {
    return folder.find_first_not_of(letters) == std::string::npos;
  };
  return folder.size() >= kShortestToken && folder != package &&
         !has_only("abcdefghijklmnopqrstuvwxyz-_.") &&
         !(folder.size() == kPypiHashDigits && has_only("0123456789abcdef"));
}

bool may_hold_secret(const std::string& pointer, const std::string& package,
                     const Strings& secrets) {
  const auto is_text = [](char c) { return c > ' ' && c <= '~'; };
  for (size_t at = pointer.find("://"); at != std::string::npos; at = pointer.find("://", at + 1)) {
    const auto start = pointer.begin() + static_cast<std::ptrdiff_t>(at) + 3;
    const std::string url(start, std::find_if_not(start, pointer.end(), is_text));
    if (url.find_first_of("?@") != std::string::npos) return true;
    const auto parts = split(url, '/');  // The host, the folders and the file.
    for (size_t i = 1; i + 1 < parts.size(); ++i) {
      if (may_be_token(parts[i], package)) return true;
    }
  }
  return std::ranges::any_of(
      secrets, [&](const auto& secret) { return pointer.find(secret) != std::string::npos; });
}

void link_or_copy_tree(const fs::path& from, const fs::path& to) {
  std::error_code problem;
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::create_hard_links, problem);
  if (problem) fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::skip_existing);
}

void keep_wheel(const fs::path& cache, const fs::path& link, const fs::path& shelf,
                const Strings& secrets) {
  const auto archive = (link.parent_path() / fs::read_symlink(link)).lexically_normal();
  const Json about{{"format", kFormat},
                   {"link", link.lexically_relative(cache).native()},
                   {"archive", archive.lexically_relative(cache).native()}};
  const std::string package = link.parent_path().filename();
  const auto item =
      shelf / (std::string(kItemStart) + package + "-" + shared::hash_text(to_json_text(about)));
  const auto url = read_file(link.native() + kUrlEnding);
  const auto metadata = read_file(link.native() + kMetadataEnding).value_or("");
  if (fs::exists(item) || !url.ok() || may_hold_secret(*url + '\0' + metadata, package, secrets))
    return;
  const auto draft = shelf / ("." + shared::hash_text(cache.native()));
  fs::create_directory(draft);
  if (::rename(archive.c_str(), (draft / "archive").c_str()) != 0) {
    link_or_copy_tree(archive, draft / "archive");
  }
  const bool is_whole = write_file(draft / "url", *url).ok() &&
                        write_file(draft / "metadata", metadata).ok() &&
                        write_file(draft / "about.json", to_json_text(about)).ok();
  if (!is_whole || ::rename(draft.c_str(), item.c_str()) != 0) fs::remove_all(draft);
}

struct StoredWheel {
  fs::path item;
  fs::path link;  // `link` and `archive` are paths in uv's cache.
  fs::path archive;
};

// Returns the latest download of each wheel.
std::vector<StoredWheel> stored_wheels(const fs::path& shelf, const fs::path& cache) {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> newest_first;
  for (const auto& item : folders_named(shelf, kItemStart)) {
    newest_first.emplace(fs::last_write_time(item), item);
  }
  std::vector<StoredWheel> wheels;
  std::set<std::string> links;
  for (const auto& [time, item] : newest_first) {
    const auto about = Json::parse(read_file(item / "about.json").value_or(""), nullptr, false);
    if (Value(about, "")["format"].json() != kFormat) continue;
    const auto link = about["link"].get<std::string>();
    if (!links.insert(link).second) continue;
    wheels.push_back({item, cache / link, cache / about["archive"].get<std::string>()});
  }
  return wheels;
}

}  // namespace

void restore_metadata(const fs::path& shelf, const fs::path& cache) {
  for (const auto& wheel : stored_wheels(shelf, cache)) {
    if (fs::is_empty(wheel.item / "metadata")) continue;
    fs::create_directories(wheel.link.parent_path());
    fs::copy_file(wheel.item / "metadata", wheel.link.native() + kMetadataEnding);
  }
}

void restore_wheels(const fs::path& shelf, const fs::path& cache, const std::string& plan) {
  for (const auto& [item, link, archive] : stored_wheels(shelf, cache)) {
    const auto start = "+ " + link.parent_path().filename().string();
    const auto version = split(link.filename().native(), '-').at(0);
    const bool is_planned = plan.find(start + "==" + version) != std::string::npos ||
                            plan.find(start + " @") != std::string::npos;
    if (!is_planned || fs::is_symlink(link) || fs::exists(archive)) continue;
    for (const auto& path : {link, archive}) fs::create_directories(path.parent_path());
    link_or_copy_tree(item / "archive", archive);
    fs::create_directory_symlink(archive, link);
    fs::copy_file(item / "url", link.native() + kUrlEnding, fs::copy_options::overwrite_existing);
    fs::last_write_time(item, fs::file_time_type::clock::now());
  }
}

void keep_wheels(const fs::path& cache, const fs::path& shelf, const Strings& secrets) {
  for (const auto& bucket : folders_named(cache, "wheels-v")) {
    for (const auto& entry : fs::recursive_directory_iterator(bucket)) {
      if (entry.is_symlink()) keep_wheel(cache, entry.path(), shelf, secrets);
    }
  }
}

void remove_legacy_caches(const fs::path& shelf) {
  std::error_code ignored;
  for (const auto& cache : folders_named(shelf, "cache-")) fs::remove_all(cache, ignored);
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
