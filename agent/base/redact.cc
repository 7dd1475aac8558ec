#include "agent/base/redact.h"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <utility>

namespace rayenv::agent {
namespace {

constexpr std::string_view kUrlEnds = " \t\r\n\"<>";

// Returns the text percent-encoded, as a client would write it in a URL.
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

// Returns the position of the '@' after a URL's credentials, or npos. A password may contain an
// unescaped '/', in which case the URL seems to have a port that is not a number.
size_t find_credentials_end(std::string_view url) {
  const auto authority = url.substr(0, url.find('/'));
  const auto host = authority.substr(authority.rfind('@') + 1);
  const auto colon = host.find(':');
  const bool bad_port = colon != std::string::npos && !host.starts_with('[') &&
                        host.find_first_not_of("0123456789", colon + 1) != std::string::npos;
  return (bad_port ? url : authority).rfind('@');
}

// A part of a text, and what is shown in its place.
struct Redaction {
  size_t start;
  size_t size;
  std::string_view marker;
};

std::vector<Redaction> secrets_of_urls(std::string_view text) {
  // Limits the URLs examined in one word, since each URL is scanned to the end of the word.
  constexpr int kMostInWord = 64;
  std::vector<Redaction> found;
  size_t word_end = 0;
  int in_word = 0;
  for (size_t at = text.find("://"); at != std::string::npos; at = text.find("://", at)) {
    at += 3;
    const size_t end = std::min(text.find_first_of(kUrlEnds, at), text.size());
    in_word = std::exchange(word_end, end) == end ? in_word + 1 : 1;
    if (in_word > kMostInWord) {
      found.push_back({at, end - at, "***"});
      at = end;
      continue;
    }
    const auto user_size = find_credentials_end(text.substr(at, end - at));
    if (user_size != std::string::npos) {
      found.push_back({at, user_size, "***"});
      at += user_size;
    }
    // Signed URLs carry their credentials in the query. A second URL may follow with no space.
    const auto rest = text.substr(at, end - at);
    const auto query = rest.find('?');
    if (query != std::string::npos && query < rest.find("://")) {
      found.push_back({at + query, rest.size() - query, "?***"});
      at = end;
    }
  }
  return found;
}

// Tools also print a URL's path and query alone, as in "url: /a.whl?signature=...".
void add_queries_of_paths(std::string_view text, std::vector<Redaction>& found) {
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of(kUrlEnds, start), text.size());
    const auto word = text.substr(start, end - start);
    const auto query = word.find('?');
    if (query == std::string::npos || query + 1 == word.size()) continue;
    const bool follows_path = word.substr(0, query).find('/') != std::string::npos;
    if (follows_path || word.find('=', query) != std::string::npos) {
      found.push_back({start + query, word.size() - query, "?***"});
    }
  }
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
  // All are found before any is replaced, since a marker would break up one that overlaps it.
  auto parts = secrets_of_urls(text);
  add_queries_of_paths(text, parts);
  for (const auto& [value, marker] : secrets_) {
    for (size_t at = text.find(value); at != std::string::npos;
         at = text.find(value, at + value.size())) {
      parts.push_back({at, value.size(), marker});
    }
  }
  std::stable_sort(parts.begin(), parts.end(), [](const Redaction& one, const Redaction& other) {
    return one.start != other.start ? one.start < other.start : one.size > other.size;
  });
  std::string out;
  size_t done = 0;
  for (const auto& [start, size, marker] : parts) {
    if (start + size <= done) continue;
    if (start > done) out += text.substr(done, start - done);
    out += marker;
    done = start + size;
  }
  return to_utf8(out += text.substr(done));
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
