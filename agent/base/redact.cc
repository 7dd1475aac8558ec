#include "agent/base/redact.h"

#include <boost/locale/utf.hpp>

namespace rayenv::agent {
namespace {

constexpr auto kNone = std::string::npos;

// Where the '@' after a URL's credentials is. A password may hold a '/' that nobody escaped, which
// shows as a port that is not a number.
size_t find_credentials_end(std::string_view url) {
  const auto authority = url.substr(0, url.find('/'));
  const auto host = authority.substr(authority.rfind('@') + 1);
  const auto colon = host.find(':');
  const bool bad_port = colon != kNone && !host.starts_with('[') &&
                        host.find_first_not_of("0123456789", colon + 1) != kNone;
  return (bad_port ? url : authority).rfind('@');
}

std::string redact_urls(std::string_view text) {
  std::string out;
  for (size_t at = text.find("://"); at != kNone; at = text.find("://")) {
    out += text.substr(0, at + 3);
    text.remove_prefix(at + 3);
    auto url = text.substr(0, text.find_first_of(" \t\r\n\"<>"));
    const auto user_end = find_credentials_end(url);
    if (user_end != kNone) {
      out += "***";
      url.remove_prefix(user_end);
      text.remove_prefix(user_end);
    }
    // Signed URLs carry their credentials in the query. A second URL may follow with no space.
    const auto query = url.find('?');
    if (query != kNone && query < url.find("://")) {
      out.append(url.substr(0, query)).append("?***");
      text.remove_prefix(url.size());
    }
  }
  return out += text;
}

}  // namespace

bool suggests_secret(const std::string& name) {
  static const Strings kEndings{"token", "tokens",     "secret",     "secrets",  "key",
                                "keys",  "pass",       "passwd",     "password", "pwd",
                                "pw",    "credential", "credentials"};
  return std::ranges::any_of(split(to_lower(name), '_'), [](const std::string& word) {
    return std::ranges::any_of(kEndings,
                               [&](const auto& ending) { return word.ends_with(ending); });
  });
}

Redactor::Redactor() {
  for (const auto& [name, value] : node_environ()) {
    if (suggests_secret(name) && !value.starts_with('/')) add(name, value);
  }
}

void Redactor::add(const std::string& name, std::string_view value) {
  const size_t shortest = suggests_secret(name) ? 4 : 8;
  // Output is logged line by line, so each line of a value is a secret of its own.
  for (auto& line : split(value, '\n')) {
    if (line.size() < shortest) continue;
    const auto place = std::ranges::partition_point(
        secrets_, [&](const auto& secret) { return secret.first.size() >= line.size(); });
    secrets_.emplace(place, std::move(line), name);
  }
}

std::string Redactor::operator()(std::string_view text) const {
  std::string out(text);
  for (const auto& [value, name] : secrets_) {
    const auto marker = "${" + name + "}";
    for (size_t at = out.find(value); at != kNone; at = out.find(value, at + marker.size())) {
      out.replace(at, value.size(), marker);
    }
  }
  return to_utf8(redact_urls(out));
}

std::string to_utf8(std::string text) {
  namespace utf = boost::locale::utf;
  for (auto next = text.begin(); next != text.end();) {
    const auto start = next;
    const auto point = utf::utf_traits<char>::decode(next, text.end());
    if (point == utf::illegal || point == utf::incomplete) {
      *start = '?';
      next = start + 1;
    }
  }
  return text;
}

}  // namespace rayenv::agent
