// Parses pip's requirements files as far as a key needs. Validation is left to the installer.
#pragma once

#include <map>
#include <optional>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::shared {

using Variables = std::map<std::string, std::string>;

// Returns the lines with continuations joined, and with no byte order mark, comment or empty line.
Strings logical_lines(std::string text);
// Returns the NAME of each ${NAME}.
Strings named_variables(std::string_view text);
// Expands each ${NAME} that is set. Like pip, it expands no other form.
std::string expand_names(std::string_view line, const Variables& variables);
// Splits a line into words as a shell does.
Strings words_of(std::string_view line);

struct Requirement {
  static Requirement parse(std::string_view text);

  std::string name;       // The normalized name. Empty if there is only a location.
  std::string location;   // A URL or a path. Empty for a package from an index.
  bool is_fixed = false;  // The location has a commit id or a hash.
  std::string text = {};  // The requirement without its marker and options.
  std::string marker = {};
  Strings options = {};
};

// Returns the path for a plain path or a file: URL, and nullopt for any other URL.
std::optional<fs::path> local_path(std::string location);

}  // namespace rayenv::shared
