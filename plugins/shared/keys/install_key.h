// What decides whether two envs can share one install, and for how long.
#pragma once

#include <deque>
#include <rayenv/call.hpp>
#include <set>

#include "keys/requirements.h"

namespace rayenv::shared {

inline constexpr const char* kWorkingDirVariable = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR";

// Release 0.1.0 put more in a key. Its keys are still computed, to find the envs that it prepared.
enum class KeyFormat { kCurrent, kFirstRelease };

struct RequirementLine {
  Requirement requirement;
  bool only_constrains = false;
};

struct LocalRepository {
  fs::path path;
  int depth = 0;  // How many levels of folders it has.
};

// What an install's lines, options and settings say, as far as they are read for its key.
struct InstallRequest {
  std::string key;
  std::string build_key;  // The part of the key that also decides how a source package builds.
  std::vector<RequirementLine> lines = {};
  std::vector<LocalRepository> repositories = {};
  Strings unhashed_urls = {};     // Of packages and of requirement files.
  bool has_unread_lines = false;  // Something that is not in `lines` may ask for packages too.
  fs::path start_dir = {};        // The working_dir, if a relative path has to start there.
};

// Covers the inputs that are known before an install. A local file counts by its content and not by
// its path, so an env whose working_dir has other code, or whose node has another home, gets the
// same key. installs.h has the inputs that are known only afterwards.
class InstallKey {
 public:
  // Covers the installer's `variables`, and the settings files of pip that they lead to.
  explicit InstallKey(Variables variables, KeyFormat format = KeyFormat::kCurrent);

  void add_text(std::string_view text);
  // For what also decides how a source package builds.
  void add_build_text(std::string_view text);
  void add_requirements(const Strings& lines);
  void add_options(const Strings& words) { add_options(words, {}); }
  // An installer's settings, in INI, TOML or YAML. A file that is missing adds nothing.
  void add_settings(const fs::path& file);
  // A folder of packages, if `location` is local.
  void add_repository(const std::string& location, int depth);
  void note_unread_lines() { request_.has_unread_lines = true; }

  // The variable's value, or "".
  std::string variable(const std::string& name) const;
  // $XDG_CONFIG_HOME and $XDG_CONFIG_DIRS, or their defaults.
  std::vector<fs::path> settings_folders() const;

  KeyFormat format() const { return format_; }

  // Reads the files that have been named so far.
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
  // False if the option names no file.
  bool add_option(const std::string& name, std::string value, const fs::path& folder);
  void add_editable(const std::string& location);
  // A relative path starts in the working_dir, if there is one.
  fs::path from_working_dir(const fs::path& path);

  const Variables variables_;
  const KeyFormat format_;
  InstallRequest request_;
  std::deque<Included> pending_;
  std::deque<fs::path> pending_settings_;
  std::set<std::pair<fs::path, bool>> seen_;  // With Included::only_constrains.
};

}  // namespace rayenv::shared
