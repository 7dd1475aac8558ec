// What decides whether two envs can share one install, and for how long.
#pragma once

#include <deque>
#include <rayenv/call.hpp>
#include <set>

#include "requirements.h"

namespace rayenv::shared {

inline constexpr const char* kWorkingDirVariable = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR";

// A local file or folder counts by its content and not by its path, so an env whose working_dir has
// other code, or whose node has another home, gets the same key. docs/store.md lists what counts.
class InstallKey {
 public:
  // Covers the installer's `variables`, and the settings files of pip that they lead to.
  explicit InstallKey(Variables variables);

  void add_text(std::string_view text);
  // For what also decides how a source package builds.
  void add_build_text(std::string_view text);
  void add_requirements(const Strings& lines);
  void add_options(const Strings& words) { add_options(words, {}); }
  // An installer's settings, in INI, TOML or YAML. A file that is missing adds nothing.
  void add_settings(const fs::path& file);
  // A folder of packages, if `location` is local.
  void add_repository(const std::string& location, int depth);
  void add_flags(uint32_t flags) { flags_ |= flags; }

  // The variable's value, or "".
  std::string variable(const std::string& name) const;
  // $XDG_CONFIG_HOME and $XDG_CONFIG_DIRS, or their defaults.
  std::vector<fs::path> settings_folders() const;

  Entry entry(std::string label);
  // Equal for installs that would build one source package into the same wheel.
  std::string build_digest() const;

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

  const Variables variables_;
  std::string key_;
  std::string build_key_;
  uint32_t flags_ = 0;
  std::deque<Included> pending_;
  std::deque<fs::path> pending_settings_;
  std::set<fs::path> seen_;
  std::set<std::string> wanted_;  // Names of packages.
  std::set<std::string> pinned_;
};

}  // namespace rayenv::shared
