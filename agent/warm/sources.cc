#include "agent/warm/sources.h"

#include <sys/stat.h>

#include <future>

#include "agent/base/folders.h"

namespace rayenv::agent {
namespace {

constexpr std::string_view kOnlyExistence = ".";

WallTime to_wall_time(const statx_timestamp& time) {
  return WallTime(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

// The birth time distinguishes a new file from an old file with the same inode number and the same
// mtime from an archive. The ctime would too, but a new hard link changes the ctime.
FileVersion version_of(const std::string& path) {
  struct statx file {};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &file) != 0) return {};
  const auto written = to_wall_time(file.stx_mtime);
  const auto created = (file.stx_mask & STATX_BTIME) != 0 ? to_wall_time(file.stx_btime) : written;
  return {file.stx_ino, file.stx_size, written, created};
}

// Returns the name of the module that Python would import from a folder's entry, or "".
std::string_view module_of(std::string_view entry) {
  const auto dot = entry.find('.');
  if (dot == std::string_view::npos) return entry;
  const auto ending = entry.substr(dot);
  return ending == ".py" || ending == ".pyc" || ending.ends_with(".so") ? entry.substr(0, dot) : "";
}

}  // namespace

ModuleNames names_in(const Strings& folders) {
  ModuleNames names;
  for (const auto& folder : folders) {
    for (const auto& entry : list_folder(folder)) {
      const std::string name = entry.filename();
      names.insert({name, std::string(module_of(name))});
    }
  }
  names.erase("");
  return names;
}

TemplateSources::TemplateSources(std::span<const std::string> words, WallTime load_began) {
  // A time in the future comes from an archive or another machine's clock, and proves nothing.
  const auto is_recent = [&](WallTime time) {
    return time > load_began && time <= std::chrono::system_clock::now();
  };
  for (; words.size() >= 2; words = words.subspan(2)) {
    const auto version = version_of(words[0]);
    const auto modules = split(words[1], '/');
    Source source{words[0], version, {modules.begin(), modules.end()}, {}};
    if (modules.empty()) {
      if (is_recent(version.written) || is_recent(version.created)) {
        changed_while_loading_ = source.path;
      }
    } else if (words[1] != kOnlyExistence) {
      source.entries = entries_that_matter(source);
      if (is_recent(version.written)) {
        source.version.reset();  // Another change within the clock's tick would not show.
        for (const auto& entry : source.entries) {
          if (is_recent(version_of(entry).created)) changed_while_loading_ = entry;
        }
      }
    }
    sources_.push_back(std::move(source));
  }
}

std::optional<std::string> TemplateSources::first_change(bool is_urgent) const {
  if (changed_while_loading_) return changed_while_loading_;
  if (!is_urgent) return first_change_in(sources_);
  const std::span all(sources_);
  auto in_second_half = std::async(first_change_in, all.subspan(all.size() / 2));
  const auto in_first_half = first_change_in(all.first(all.size() / 2));
  return in_first_half ? in_first_half : in_second_half.get();
}

std::optional<std::string> TemplateSources::first_change_in(std::span<const Source> sources) {
  for (const auto& source : sources) {
    const auto version = version_of(source.path);
    if (version == source.version) continue;
    if (source.modules.contains(kOnlyExistence)) {
      if (version == FileVersion()) return source.path;
      continue;
    }
    if (source.modules.empty() || entries_that_matter(source) != source.entries) return source.path;
  }
  return std::nullopt;
}

Strings TemplateSources::entries_that_matter(const Source& folder) {
  Strings entries;
  for (const auto& entry : list_folder(folder.path)) {
    const std::string name = entry.filename();
    if (name == "__pycache__") continue;
    if (folder.modules.contains("*") || folder.modules.contains(module_of(name))) {
      entries.push_back(entry);
    }
  }
  return entries;
}

}  // namespace rayenv::agent
