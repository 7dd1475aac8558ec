#include "uv_command.h"

#include <filesystem>

namespace rayenv::uv_run {
namespace {

// The names of options, with a space between them. An option that takes a value ends in '='.
struct OptionGroup {
  Strings UvCommand::*list;
  std::string_view names;
};

constexpr OptionGroup kGroups[] = {
    {&UvCommand::selection,
     "--extra= --no-extra= --all-extras --group= --no-group= --only-group= --all-groups --dev "
     "--no-dev --only-dev --no-default-groups --package= --all-packages"},
    {&UvCommand::settings,
     "--python= -p= --managed-python --no-managed-python --no-python-downloads --index= "
     "--default-index= --index-url= -i= --extra-index-url= --find-links= -f= --no-index "
     "--index-strategy= --keyring-provider= --exclude-newer= --prerelease= --resolution= "
     "--no-editable --no-build --no-binary --compile-bytecode --cache-dir= --no-cache -n --offline "
     "--native-tls --system-certs --no-config --quiet -q --verbose -v --no-progress --color="},
    {&UvCommand::lock_mode, "--frozen --locked"},
    {&UvCommand::additions, "--with= -w= --with-editable= --with-requirements="},
    {&UvCommand::env_files, "--env-file= --no-env-file"},
    {nullptr,
     "--isolated --no-project --no-sync --active --exact --project= --config-file= --link-mode= "
     "--no-build-isolation --no-build-isolation-package= --no-sources"},
};

}  // namespace

std::optional<UvCommand> UvCommand::parse(const Strings& words) {
  if (words.size() < 3 || std::filesystem::path(words[0]).filename() != "uv" || words[1] != "run" ||
      words.back() != "python") {
    return std::nullopt;
  }
  UvCommand command;
  command.program = words[0];
  const size_t end = words.size() - (words[words.size() - 2] == "--" ? 2 : 1);
  for (size_t at = 2; at < end; ++at) {
    Strings option{words[at]};
    const auto name = option[0].substr(0, option[0].find('='));
    const auto has = [](const std::string& text) {
      return [text](const OptionGroup& group) { return contains(split(group.names, ' '), text); };
    };
    const auto* group = std::ranges::find_if(kGroups, has(name + "="));
    if (group == std::end(kGroups)) {
      group = std::ranges::find_if(kGroups, has(option[0]));
    } else if (name == option[0]) {
      if (++at == end) return std::nullopt;
      option.push_back(words[at]);
    }
    if (group == std::end(kGroups)) return std::nullopt;
    append(command.all_options, option);
    if (group->list != nullptr) {
      append(command.*(group->list), option);
    } else {
      (name == "--isolated" ? command.is_isolated : command.has_own_layout) = true;
    }
  }
  return command;
}

Strings UvCommand::with(const std::string& verb, std::initializer_list<Strings> options) const {
  Strings words{program, verb};
  for (const auto& list : options) append(words, list);
  return words;
}

}  // namespace rayenv::uv_run
