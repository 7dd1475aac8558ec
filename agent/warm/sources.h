// The files and folders from which a template has loaded. Once any of them has changed, a new
// Python process would differ from the template's forks.
#pragma once

#include <chrono>
#include <optional>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <set>
#include <span>

namespace rayenv::agent {

using WallTime = std::chrono::system_clock::time_point;

// All zero if the file is missing.
struct FileVersion {
  uint64_t inode = 0;
  uint64_t size = 0;
  WallTime written = {};
  WallTime created = {};

  bool operator==(const FileVersion&) const = default;
};

using ModuleNames = std::set<std::string, std::less<>>;

// Returns the names of the folders' entries, and of the modules that Python would import from them.
ModuleNames names_in(const Strings& folders);

class TemplateSources {
 public:
  // `words` holds pairs of a path and what matters about it:
  //   ""         it is a file, which may be missing
  //   "."        it is a folder, and only its existence matters
  //   "*"        it is a folder, and all its entries matter
  //   "a/b/..."  it is a folder, and only the entries that Python would import as these modules do
  // Anything that was written after `load_began` counts as changed from the outset.
  TemplateSources(std::span<const std::string> words, WallTime load_began);

  // Returns the path of a source that has changed, if any. With `is_urgent`, uses two threads.
  std::optional<std::string> first_change(bool is_urgent = true) const;

 private:
  struct Source {
    std::string path;
    std::optional<FileVersion> version;  // None for a folder that has to be listed each time.
    ModuleNames modules;                 // Empty for a file.
    Strings entries;                     // A folder's entries that matter.
  };

  static std::optional<std::string> first_change_in(std::span<const Source> sources);
  static Strings entries_that_matter(const Source& folder);

  std::vector<Source> sources_;
  std::optional<std::string> changed_while_loading_;
};

}  // namespace rayenv::agent
