// Computes the key that decides whether two envs can share one install, and for how long.
#pragma once

#include <deque>
#include <rayenv/call.hpp>
#include <set>

#include "keys/requirements.h"

namespace rayenv::shared {

inline constexpr const char* kWorkingDirVariable = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR";

// rayenv 0.1.0 put more in a key. Its keys are still computed, to find the installs it prepared.
enum class KeyFormat { kCurrent, kFirstRelease };

struct RequirementLine {
  Requirement requirement;
  bool only_constrains = false;
};

struct LocalRepository {
  fs::path path;
  int depth = 0;  // The number of folder levels below `path`.
};

// An install's key, and what was learned from its requirements, options and settings.
struct InstallRequest {
  std::string key;
  std::string build_key;  // The part of the key that also decides how a source package builds.
  std::vector<RequirementLine> lines = {};
  std::vector<LocalRepository> repositories = {};
  Strings unhashed_urls = {};     // URLs of packages and of requirements files.
  bool has_unread_lines = false;  // Packages may also be requested outside `lines`.
  fs::path start_dir = {};        // The working_dir, if a relative path refers to it.
};

// Builds a key from the inputs that are known before an install. A local file counts by its content
// and not by its path, so the key stays the same for a working_dir with other code or a node with
// another home folder. install_inputs.h has the inputs that are known only afterwards.
class InstallKey {
 public:
  // Adds the installer's `variables`, and the pip settings files that they lead to.
  explicit InstallKey(Variables variables, KeyFormat format = KeyFormat::kCurrent);

  void add_text(std::string_view text);
  // Adds text that also affects how a source package builds.
  void add_build_text(std::string_view text);
  void add_requirements(const Strings& lines);
  void add_options(const Strings& words) { add_options(words, {}); }
  // Adds an installer's settings file, in INI, TOML or YAML. A missing file adds nothing.
  void add_settings(const fs::path& file);
  // Adds a package index or find-links location, which may be a URL or a local folder.
  void add_repository(const std::string& location, int depth);
  void note_unread_lines() { request_.has_unread_lines = true; }

  // Returns the variable's value, or "".
  std::string variable(const std::string& name) const;
  // Returns $XDG_CONFIG_HOME and $XDG_CONFIG_DIRS, or their defaults.
  std::vector<fs::path> settings_folders() const;

  KeyFormat format() const { return format_; }

  // Reads the settings and requirements files that were added, and returns the result.
  InstallRequest finish();

 private:
  struct Included {
    fs::path file;
    bool only_constrains;
  };

  void add_variables();
  void add_lines(const std::string& text, const fs::path& folder, bool only_constrains);
  void add_requirement(const std::string& line, bool only_constrains);
  void add_options(const Strings& words, const fs::path& folder);
  // Returns false, and adds nothing, if the option is not one that names a file or URL.
  bool add_option(const std::string& name, std::string value, const fs::path& folder);
  void add_editable(const std::string& location);
  // Resolves a relative path against the working_dir, if the path exists there.
  fs::path from_working_dir(const fs::path& path);

  const Variables variables_;
  const KeyFormat format_;
  InstallRequest request_;
  std::deque<Included> pending_;
  std::deque<fs::path> pending_settings_;
  std::set<std::pair<fs::path, bool>> seen_;  // Files read, each with its only_constrains.
};

}  // namespace rayenv::shared
