// pip's requirement files, read as far as a key needs. The installer is the judge of what is valid.
#pragma once

#include <map>
#include <optional>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::shared {

using Variables = std::map<std::string, std::string>;

// With continued lines joined, and with no byte order mark, comment or empty line.
Strings logical_lines(std::string text);
// The NAME of each ${NAME}.
Strings named_variables(std::string_view text);
// pip expands ${NAME}, and no other form.
std::string expand_names(std::string_view line, const Variables& variables);
// As a shell splits them.
Strings words_of(std::string_view line);

struct Requirement {
  static Requirement parse(std::string_view text);

  std::string name;       // In its normal form. Empty if there is only a location.
  std::string location;   // A URL or a path. Empty: it comes from an index.
  bool is_fixed = false;  // The location has a commit id or a hash.
  std::string text = {};  // Without its marker and options.
  std::string marker = {};
  Strings options = {};
};

// The path that a path or a file: URL means.
std::optional<fs::path> local_path(std::string location);

}  // namespace rayenv::shared
