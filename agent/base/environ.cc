#include "agent/base/environ.h"

#include <unistd.h>

namespace rayenv::agent {
namespace {

constexpr std::string_view kUpperName = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
constexpr std::string_view kName =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
constexpr auto kNone = std::string_view::npos;

std::string substitute(std::string_view text, const Environ& variables, size_t longest) {
  const auto last_brace = text.rfind('}');
  std::string out;
  size_t done = 0;
  for (size_t at = text.find('$'); at != kNone; at = text.find('$', done)) {
    const bool braced = text.substr(at + 1, 1) == "{" && last_brace != kNone && last_brace > at;
    const size_t end = braced ? text.find('}', at) + 1
                              : std::min(text.find_first_not_of(kName, at + 1), text.size());
    const auto name =
        braced ? text.substr(at + 2, end - at - 3) : text.substr(at + 1, end - at - 1);
    const auto variable = variables.find(name);
    out += text.substr(done, at - done);
    out += variable == variables.end() ? text.substr(at, end - at) : variable->second;
    if (out.size() > longest) return out;
    done = end;
  }
  return out += text.substr(done);
}

std::string erase_unset(std::string_view text) {
  std::string out;
  size_t done = 0;
  for (size_t at = text.find("${"); at != kNone; at = text.find("${", at + 2)) {
    const size_t end = text.find_first_not_of(kUpperName, at + 2);
    if (end == kNone || end == at + 2 || text[end] != '}') continue;
    out += text.substr(done, at - done);
    done = end + 1;
  }
  return out += text.substr(done);
}

}  // namespace

const Environ& node_environ() {
  static const Environ kVariables = [] {
    Strings entries;
    for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
    return parse_environ(entries);
  }();
  return kVariables;
}

std::string lookup(const Environ& variables, std::string_view name) {
  const auto variable = variables.find(name);
  return variable == variables.end() ? "" : variable->second;
}

Environ parse_environ(const Strings& entries) {
  Environ variables;
  for (const auto& entry : entries) {
    const auto equals = entry.find('=', 1);
    if (equals != kNone) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

Strings to_entries(const Environ& variables) {
  Strings entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(name + "=" + value);
  return entries;
}

std::string expand_references(std::string_view text, const Environ& variables, size_t longest) {
  // erase_unset() can shorten the result by up to text.size(), so allow that much extra.
  const size_t room = longest + text.size();
  auto out = substitute(text, variables, room);
  if (out.size() <= room) out = erase_unset(out);
  out.resize(std::min(out.size(), longest + 1));
  return out;
}

}  // namespace rayenv::agent
