// A `uv run ... python` command, with its options sorted by what they affect.
#pragma once

#include <optional>
#include <rayenv/text.hpp>

namespace rayenv::uv_run {

struct UvCommand {
  // Returns nullopt for any other command, and for a command with an unknown option.
  static std::optional<UvCommand> parse(const Strings& words);

  // Returns the command `uv VERB` with each of the lists of options.
  Strings with(const std::string& verb, std::initializer_list<Strings> options) const;

  std::string program;
  Strings all_options;
  Strings selection;  // The options that choose the extras, groups and workspace members.
  Strings settings;   // The options that `uv sync` takes too, such as the index and the Python.
  Strings lock_mode;  // --frozen or --locked.
  Strings additions;  // --with and its variants.
  Strings env_files;
  bool is_isolated = false;
  bool has_own_layout = false;  // An option decides where or how the project is installed.
};

}  // namespace rayenv::uv_run
