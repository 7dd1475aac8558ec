#include "agent/base/redact.h"

#include <boost/locale/utf.hpp>
#include <utility>

namespace rayenv::agent {
namespace {

constexpr std::string_view kUrlEnds = " \t\r\n\"<>";

// As a client writes it into a URL.
std::string url_escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) != 0 || std::string_view("-._~/").find(c) != std::string::npos) {
      out += c;
    } else {
      out += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
    }
  }
  return out;
}

// Where the '@' after a URL's credentials is. A password may hold a '/' that nobody escaped, which
// shows as a port that is not a number.
size_t find_credentials_end(std::string_view url) {
  const auto authority = url.substr(0, url.find('/'));
  const auto host = authority.substr(authority.rfind('@') + 1);
  const auto colon = host.find(':');
  const bool bad_port = colon != std::string::npos && !host.starts_with('[') &&
                        host.find_first_not_of("0123456789", colon + 1) != std::string::npos;
  return (bad_port ? url : authority).rfind('@');
}

std::string replaced(std::string_view text, std::string_view old, std::string_view marker) {
  std::string out;
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old)) {
    out.append(text.substr(0, at)).append(marker);
    text.remove_prefix(at + old.size());
  }
  return out += text;
}

std::string redact_urls(std::string_view text) {
  constexpr int kMostInWord = 64;  // Each is read to the word's end.
  std::string out;
  const char* word_end = nullptr;
  int in_word = 0;
  for (size_t at = text.find("://"); at != std::string::npos; at = text.find("://")) {
    out += text.substr(0, at + 3);
    text.remove_prefix(at + 3);
    auto url = text.substr(0, text.find_first_of(kUrlEnds));
    const char* end = url.data() + url.size();
    in_word = std::exchange(word_end, end) == end ? in_word + 1 : 1;
    if (in_word > kMostInWord) {
      out += "***";
      text.remove_prefix(url.size());
      continue;
    }
    const auto user_end = find_credentials_end(url);
    if (user_end != std::string::npos) {
      out += "***";
      url.remove_prefix(user_end);
      text.remove_prefix(user_end);
    }
    // Signed URLs carry their credentials in the query. A second URL may follow with no space.
    const auto query = url.find('?');
    if (query != std::string::npos && query < url.find("://")) {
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
    add_urls(value);
  }
}

void Redactor::add(const std::string& name, std::string_view value) {
  const size_t shortest = suggests_secret(name) ? 4 : 8;
  // Output is logged line by line, so each line of a value is a secret of its own.
  for (auto& line : split(value, '\n')) {
    if (line.size() < shortest) continue;
    if (auto escaped = url_escaped(line); escaped != line) hide(escaped, "${" + name + "}");
    hide(std::move(line), "${" + name + "}");
  }
}

void Redactor::add_urls(std::string_view text) {
  constexpr size_t kShortest = 6;
  for (size_t at = text.find("://"); at != std::string::npos; at = text.find("://")) {
    text.remove_prefix(at + 3);
    const auto url = text.substr(0, text.find_first_of(kUrlEnds));
    text.remove_prefix(url.size());
    if (const auto end = find_credentials_end(url); end != std::string::npos) {
      // With no password, the user's name is a token.
      const auto password = url.substr(0, end).substr(url.substr(0, end).find(':') + 1);
      if (password.size() >= kShortest) hide(std::string(password), "***");
    }
    const auto query = url.substr(std::min(url.find('?'), url.size()));
    if (query.size() > kShortest) hide(std::string(query.substr(0, query.find('#'))), "?***");
  }
}

void Redactor::hide(std::string text, const std::string& marker) {
  if (text.size() >= 2) secrets_.emplace(std::move(text), marker);
}

std::string Redactor::operator()(std::string_view text) const {
  std::string out(text);
  for (const auto& [value, marker] : secrets_) {
    if (out.find(value) != std::string::npos) out = replaced(out, value, marker);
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
