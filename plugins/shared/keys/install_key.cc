#include "keys/install_key.h"

#include "keys/fingerprint.h"

namespace rayenv::shared {
namespace {

constexpr auto kNone = std::string::npos;
constexpr int kIndexDepth = 1;

bool affects_compiler(const std::string& name) {
  static const Strings kNames{
      "CC",           "CFLAGS",          "CPATH",     "CPPFLAGS",
      "CUDA_HOME",    "CUDA_PATH",       "CXX",       "CXXFLAGS",
      "FC",           "FFLAGS",          "LDFLAGS",   "LD_LIBRARY_PATH",
      "LIBRARY_PATH", "PKG_CONFIG_PATH", "RUSTFLAGS", "TORCH_CUDA_ARCH_LIST"};
  return name.starts_with("CMAKE_") || name.starts_with("SETUPTOOLS_") || contains(kNames, name);
}

// Returns the option that a PIP_* or UV_* variable sets, such as "find-links", or else "".
std::string option_of(const std::string& name) {
  if (!name.starts_with("PIP_") && !name.starts_with("UV_")) return "";
  auto option = to_lower(name.substr(name.find('_') + 1));
  std::ranges::replace(option, '_', '-');
  return option;
}

bool is_irrelevant_option(const std::string& option) {
  static const Strings kOptions{"cache-dir",
                                "default-timeout",
                                "disable-pip-version-check",
                                "http-timeout",
                                "log",
                                "no-cache",
                                "no-cache-dir",
                                "no-color",
                                "no-input",
                                "no-progress",
                                "progress-bar",
                                "quiet",
                                "retries",
                                "root-user-action",
                                "run-recursion-depth",
                                "timeout",
                                "verbose"};
  return contains(kOptions, option);
}

std::string long_name(char letter) {
  static const std::map<char, std::string> kNames{{'b', "build-constraint"}, {'c', "constraint"},
                                                  {'e', "editable"},         {'f', "find-links"},
                                                  {'i', "index-url"},        {'r', "requirement"}};
  return kNames.contains(letter) ? kNames.at(letter) : "";
}

// Returns the path and size of each compiler found on `search_path`.
std::string compilers_on(const std::string& search_path) {
  std::string found;
  for (const char* name : {"cc", "c++", "gcc", "g++", "nvcc", "rustc"}) {
    for (const auto& folder : split(search_path, ':')) {
      const auto file = fs::path(folder) / name;
      if (::access(file.c_str(), X_OK) != 0) continue;
      std::error_code ignored;
      found += fs::canonical(file, ignored).string() + std::to_string(fs::file_size(file, ignored));
      break;
    }
  }
  return found;
}

std::string replaced(std::string text, const std::string& part, const std::string& with) {
  if (part.empty()) return text;
  for (size_t at = text.find(part); at != kNone; at = text.find(part, at + with.size())) {
    text.replace(at, part.size(), with);
  }
  return text;
}

bool is_archive_name(const std::string& name) {
  return name.ends_with(".whl") || name.ends_with(".zip") || name.ends_with(".tar.gz");
}

}  // namespace

InstallKey::InstallKey(Variables variables, KeyFormat format)
    : variables_(std::move(variables)), format_(format) {
  if (format == KeyFormat::kCurrent) add_text("2");
  add_variables();
  add_build_text(compilers_on(variable("PATH")));
  if (variable("PIP_CONFIG_FILE") == "/dev/null") return;
  for (const auto& folder : settings_folders()) add_settings(folder / "pip/pip.conf");
  add_settings("/etc/pip.conf");
  add_settings(fs::path(variable("HOME")) / ".pip/pip.conf");
}

void InstallKey::add_variables() {
  for (const auto& [name, value] : variables_) {
    const auto option = option_of(name);
    if (value.empty() || is_irrelevant_option(option)) continue;
    if (affects_compiler(name) || option.find("build") != kNone || option == "config-settings") {
      add_build_text(name + "=" + value);
    }
    // A proxy does not affect the install, but rayenv 0.1.0 put proxy variables in its keys.
    const bool is_old_proxy =
        format_ == KeyFormat::kFirstRelease && to_lower(name).ends_with("_proxy");
    if (is_old_proxy || name == "NETRC") add_text(name + "=" + value);
    if (option.empty()) continue;
    add_text(name);
    for (const auto& word : option == "config-file" ? Strings{value} : split(value, ' ')) {
      if (!add_option(option, word, {})) add_text(word);
    }
  }
}

std::string InstallKey::variable(const std::string& name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? "" : found->second;
}

std::vector<fs::path> InstallKey::settings_folders() const {
  const auto home = variable("XDG_CONFIG_HOME");
  const auto others = variable("XDG_CONFIG_DIRS");
  std::vector<fs::path> folders{home.empty() ? variable("HOME") + "/.config" : home};
  for (const auto& folder : split(others.empty() ? "/etc/xdg" : others, ':')) {
    folders.emplace_back(folder);
  }
  return folders;
}

void InstallKey::add_text(std::string_view text) {
  const auto part = replaced(std::string(text), variable(kWorkingDirVariable), "<working_dir>");
  request_.key += std::to_string(part.size()) + ":" + part;
}

void InstallKey::add_build_text(std::string_view text) {
  // Unlike add_text, this keeps the working_dir's path in the key, since a build may read anything
  // in the working_dir that a setting points to.
  const auto part = std::to_string(text.size()) + ":" + std::string(text);
  request_.key += part;
  request_.build_key += part;
}

void InstallKey::add_requirements(const Strings& lines) { add_lines(join(lines, "\n"), {}, false); }

void InstallKey::add_lines(const std::string& text, const fs::path& folder, bool only_constrains) {
  // A comment may name a variable that some build reads.
  for (const auto& line : split(text, '\n')) {
    for (const auto& name : named_variables(line.substr(std::min(line.find('#'), line.size())))) {
      add_build_text(name + "=" + variable(name));
    }
  }
  for (const auto& written : logical_lines(text)) {
    const auto line = expand_names(written, variables_);
    if (line.starts_with('-')) {
      add_options(words_of(line), folder);
    } else {
      add_requirement(line, only_constrains);
    }
  }
}

fs::path InstallKey::from_working_dir(const fs::path& path) {
  const fs::path working_dir = variable(kWorkingDirVariable);
  std::error_code ignored;
  if (path.is_absolute() || working_dir.empty() || !fs::exists(working_dir / path, ignored)) {
    return path;
  }
  request_.start_dir = working_dir;
  return working_dir / path;
}

void InstallKey::add_requirement(const std::string& line, bool only_constrains) {
  add_text(line);
  auto& requirement =
      request_.lines.emplace_back(RequirementLine{Requirement::parse(line), only_constrains})
          .requirement;
  // A file name with no '/' is parsed as a package name.
  if (requirement.location.empty() && is_archive_name(requirement.text)) {
    requirement.location = requirement.text;
  }
  if (requirement.location.empty()) return;
  const auto given = local_path(requirement.location);
  if (!given) {
    if (!requirement.is_fixed && to_lower(requirement.location).starts_with("http")) {
      request_.unhashed_urls.push_back(requirement.location);
    }
    return;
  }
  requirement.is_fixed = true;
  const auto path = from_working_dir(*given);
  if (!path.is_absolute()) return;
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return add_text(file_fingerprint(path));
  if (format_ == KeyFormat::kFirstRelease) add_text(project_fingerprint(path));
}

void InstallKey::add_options(const Strings& words, const fs::path& folder) {
  for (size_t i = 0; i < words.size(); ++i) {
    const auto& word = words[i];
    const bool is_long = word.starts_with("--");
    const auto end = is_long ? std::min(word.find('='), word.size()) : 2;
    const auto name = is_long                                    ? word.substr(2, end - 2)
                      : word.starts_with('-') && word.size() > 1 ? long_name(word[1])
                                                                 : "";
    const bool attached = word.size() > end;
    const auto value = attached               ? word.substr(end + (is_long ? 1 : 0))
                       : i + 1 < words.size() ? words[i + 1]
                                              : "";
    if (name.empty() || !add_option(name, value, folder)) {
      // An absolute path among the installer's options may be a package file.
      if (word.starts_with('/')) add_text(file_fingerprint(word));
      add_text(word);
    } else if (!attached) {
      ++i;
    }
  }
}

bool InstallKey::add_option(const std::string& name, std::string value, const fs::path& folder) {
  if (value.starts_with("~/")) value.replace(0, 1, variable("HOME"));
  const auto kind = name.ends_with('s') ? name.substr(0, name.size() - 1) : name;
  const auto path = local_path(value);
  const auto place = path ? (folder / *path).string() : value;
  if (contains({"requirement", "constraint", "build-constraint", "override"}, kind)) {
    if (path) {
      pending_.push_back({from_working_dir(place), kind != "requirement"});
    } else {
      note_unread_lines();
      request_.unhashed_urls.push_back(value);
      add_text(value);
    }
  } else if (kind == "find-link") {
    // Installers look beside the requirements file first.
    std::error_code ignored;
    add_repository(!path || fs::exists(place, ignored) ? place : from_working_dir(*path).string(),
                   0);
  } else if (contains({"index-url", "extra-index-url", "default-index", "index", "url"}, kind)) {
    add_repository(value, kIndexDepth);
  } else if (kind == "config-file") {
    add_settings(value);
  } else if (kind == "group" || kind == "requirements-from-script") {
    note_unread_lines();
    add_text(value);
    add_text(file_fingerprint(kind == "group" ? value.substr(0, value.rfind(':')) : value));
  } else if (kind == "editable") {
    add_editable(value);
  } else {
    return false;
  }
  add_text(kind);
  return true;
}

// An editable package stays in place, so the key covers its path and build settings, not its code.
void InstallKey::add_editable(const std::string& location) {
  note_unread_lines();
  auto path = local_path(Requirement::parse(location).location);
  if (path) path = from_working_dir(*path);
  add_text(hash_text(location + path.value_or("").native()));
  for (const char* file : {"pyproject.toml", "setup.cfg", "setup.py"}) {
    if (path && path->is_absolute()) add_text(file_fingerprint(*path / file));
  }
}

void InstallKey::add_repository(const std::string& location, int depth) {
  const auto path = local_path(location);
  if (!path || !path->is_absolute()) return add_text(location);
  if (format_ == KeyFormat::kCurrent) {
    request_.repositories.push_back({*path, depth});
    return add_text("a local repository");
  }
  std::error_code ignored;
  const auto content = fs::is_directory(*path, ignored) ? repository_fingerprint(*path, depth)
                                                        : file_fingerprint(*path);
  add_text(content.empty() ? location : content);
}

void InstallKey::add_settings(const fs::path& file) { pending_settings_.push_back(file); }

InstallRequest InstallKey::finish() {
  const auto take = [&](const fs::path& file, bool only_constrains = false) {
    std::error_code ignored;
    const bool is_new = file.is_absolute() && fs::is_regular_file(file, ignored) &&
                        seen_.emplace(fs::canonical(file, ignored), only_constrains).second;
    return is_new ? read_file(file).value_or("") : "";
  };
  for (; !pending_settings_.empty(); pending_settings_.pop_front()) {
    std::string option;  // Kept across lines, since a value may span several.
    for (auto line : logical_lines(take(pending_settings_.front()))) {
      add_text(line);
      const auto end = line.find_first_of("=:");
      if (end != kNone && line.find('/') > end && line.compare(end, 2, ":/") != 0) {
        option = option_of("PIP_" + std::string(trim(line.substr(0, end))));
        line.erase(0, end + 1);
      }
      std::ranges::replace_if(
          line, [](char c) { return c == '[' || c == ']' || c == ','; }, ' ');
      for (const auto& word : words_of(line)) add_option(option, word, {});
    }
  }
  for (; !pending_.empty(); pending_.pop_front()) {
    const auto [file, only_constrains] = pending_.front();
    add_text("included");
    add_lines(take(file, only_constrains && format_ == KeyFormat::kCurrent), file.parent_path(),
              only_constrains);
  }
  return request_;
}

}  // namespace rayenv::shared
