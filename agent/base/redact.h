// Keeps secrets out of logs and messages.
#pragma once

#include "agent/base/environ.h"

namespace rayenv::agent {

// Hides the credentials and queries of URLs, and the values of the variables it was given.
class Redactor {
 public:
  using Secrets = std::vector<std::pair<std::string, std::string>>;  // Text, then marker.

  // Starts with those of the node's variables whose names suggest a secret.
  Redactor();
  explicit Redactor(const Secrets& secrets) : secrets_(secrets.begin(), secrets.end()) {}

  // The value will read as ${NAME}. Short values are left alone, since hiding "1" or "true"
  // would ruin every message: under 8 bytes, or under 4 if the name suggests a secret.
  void add(const std::string& name, std::string_view value);

  // Hides the passwords and queries of the text's URLs wherever they show, since tools also print
  // parts of a URL.
  void add_urls(std::string_view text);

  // The result is valid UTF-8, so it fits in JSON and in a protobuf string.
  std::string operator()(std::string_view text) const;

  Secrets secrets() const { return {secrets_.begin(), secrets_.end()}; }

 private:
  void hide(std::string text, const std::string& marker);

  std::map<std::string, std::string> secrets_;
};

bool suggests_secret(const std::string& name);

// Replaces each byte that is not part of valid UTF-8 with '?'.
std::string to_utf8(std::string text);

}  // namespace rayenv::agent
