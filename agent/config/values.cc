#include "agent/config/values.h"

#include <pwd.h>

#include <rayenv/quantity.hpp>

namespace rayenv::agent {
namespace {

// Returns the home folder of `user`, or of this process's user if `user` is empty.
Result<std::string> home_of(const std::string& user, const Environ& variables) {
  if (auto home = lookup(variables, "HOME"); user.empty() && !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  if (user.empty()) {
    ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    ::getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  if (found != nullptr) return std::string(found->pw_dir);
  return error("there is no home folder for '~" + user + "'")
      .hint("write the full path, or start it with ./ for a folder whose name starts with ~");
}

// Removes a variable reference from the front of `text`, which starts just after a '$', and returns
// the variable's value.
Result<std::string> take_reference(std::string_view& text, const Environ& variables) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (text.starts_with('$')) {
    text.remove_prefix(1);
    return std::string("$");
  }
  const bool is_braced = text.starts_with('{');
  const auto rest = text.substr(is_braced ? 1 : 0);
  const std::string name(rest.begin(), std::ranges::find_if_not(rest, is_in_name));
  if (name.empty() || (is_braced && !rest.substr(name.size()).starts_with('}'))) {
    return error("a '$' in the path starts neither $NAME nor ${NAME}")
        .hint("a path takes no other shell syntax; $$ stands for one '$'");
  }
  text.remove_prefix(name.size() + (is_braced ? 2 : 0));
  if (auto value = lookup(variables, name); !value.empty()) return value;
  return error("the path names the variable " + name + ", which is not set")
      .hint("set the variable, or remove it from the path; $$ stands for one '$'");
}

}  // namespace

Result<fs::path> expand_path(std::string_view written, const Environ& variables) {
  auto text = trim(written);
  // `docker run --env-file` keeps the quotes around a value.
  if (text.starts_with('"') || text.starts_with('\'')) {
    return error("the path starts with a quotation mark").hint("remove the quotation marks");
  }
  if (text.find("://") != std::string_view::npos) {
    return error("this is a URL, not a path").hint("write a path on this machine");
  }
  std::string path;
  if (text.starts_with('~')) {
    const auto end = std::min(text.find('/'), text.size());
    RAYENV_ASSIGN(home, home_of(std::string(text.substr(1, end - 1)), variables));
    path = home;
    text.remove_prefix(end);
  }
  for (auto at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
    path += text.substr(0, at);
    text.remove_prefix(at + 1);
    RAYENV_ASSIGN(value, take_reference(text, variables));
    path += value;
  }
  return fs::path(path.append(text));
}

Result<uint64_t> parse_cache_size(std::string_view text) {
  constexpr uint64_t kLeastWithoutUnit = uint64_t{1} << 20;
  RAYENV_ASSIGN(size_bytes, parse_size(text));
  const std::string number(trim(text));
  const bool has_unit = std::isalpha(static_cast<unsigned char>(number.back())) != 0;
  const bool is_zero = number.find_first_not_of("0.") == std::string::npos;
  if (has_unit || is_zero || size_bytes >= kLeastWithoutUnit) return size_bytes;
  return error(number + " has no unit, so it would mean " + number + " bytes")
      .hint("add a unit, as in " + number + "Gi, " + number + "Mi or " + number + "B");
}

}  // namespace rayenv::agent
