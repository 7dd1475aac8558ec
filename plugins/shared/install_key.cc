#include "install_key.h"

#include <sys/stat.h>

#include <deque>
#include <iomanip>
#include <rayenv/files.hpp>
#include <set>
#include <sstream>

namespace rayenv::shared {
namespace {

using Variables = std::map<std::string, std::string>;

bool steers_installer(const std::string& name) {
  static const Strings kNames{"CC",       "CXX",        "CFLAGS",          "CXXFLAGS",
                              "CPPFLAGS", "LDFLAGS",    "LD_LIBRARY_PATH", "PATH",
                              "NETRC",    "PYTHONPATH", "CUDA_HOME",       "PKG_CONFIG_PATH"};
  return name.starts_with("PIP_") || name.starts_with("UV_") || name.starts_with("CMAKE_") ||
         to_lower(name).ends_with("_proxy") || contains(kNames, name);
}

// pip expands ${NAME}, and no other form, in a requirements file.
std::string expand(std::string line, const Variables& variables) {
  for (size_t at = line.find("${"); at != std::string::npos; at = line.find("${", at)) {
    const auto end = line.find('}', at);
    if (end == std::string::npos) break;
    const auto variable = variables.find(line.substr(at + 2, end - at - 2));
    if (variable != variables.end()) line.replace(at, end + 1 - at, variable->second);
    at += variable != variables.end() ? variable->second.size() : 2;
  }
  return line;
}

class KeyBuilder {
 public:
  explicit KeyBuilder(const Variables& variables) : variables_(variables) {}

  std::string build(const Strings& lines) {
    for (const auto& [name, value] : variables_) {
      if (!steers_installer(name)) continue;
      add(name + "=" + value);
      const auto setting = name.substr(name.find('_') + 1);
      if (contains({"CONSTRAINT", "REQUIREMENT", "OVERRIDE"}, setting)) add_line("-r " + value, {});
      if (contains({"CONFIG_FILE", "FIND_LINKS"}, setting)) add_line(value, {});
    }
    for (const auto& line : lines) add_line(line, {});
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& file = pending_.front();
      for (const auto& line : split(read_file(file).value_or(""), '\n')) {
        add_line(line, file.parent_path());
      }
    }
    return key_;
  }

 private:
  void add(const std::string& part) { key_ += std::to_string(part.size()) + ":" + part; }

  void add_line(const std::string& written, const fs::path& folder) {
    const auto line = expand(written, variables_);
    add(line);
    std::istringstream words(line);
    bool included = false;
    for (std::string word; words >> std::quoted(word);) {
      for (const std::string flag : {"--requirement", "--constraint", "-r", "-c"}) {
        if (!word.starts_with(flag)) continue;
        included = true;
        word.erase(0, flag.size());
        break;
      }
      if (word.starts_with('-') || word.starts_with('=')) word.erase(0, word.find('=') + 1);
      if (word.empty()) continue;
      if (const auto scheme = word.find("file://"); scheme != std::string::npos) {
        word.erase(0, scheme + 7);
      }
      add_path(folder / word, std::exchange(included, false));
    }
  }

  void add_path(const fs::path& path, bool included) {
    struct stat info {};
    if (!path.is_absolute() || ::stat(path.c_str(), &info) != 0) return;
    if (included && S_ISREG(info.st_mode)) {
      if (seen_.emplace(info.st_dev, info.st_ino).second) pending_.push_back(path);
    } else if (S_ISREG(info.st_mode)) {
      add(join({std::to_string(info.st_size), std::to_string(info.st_mtim.tv_sec),
                std::to_string(info.st_mtim.tv_nsec)},
               " "));
    }
  }

  const Variables& variables_;
  std::string key_;
  std::deque<fs::path> pending_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

}  // namespace

std::string install_key(const Strings& lines, const Variables& variables) {
  return KeyBuilder(variables).build(lines);
}

}  // namespace rayenv::shared
