// Keeps secrets out of logs and messages.
#pragma once

#include "agent/base/environ.h"

namespace rayenv::agent {

// Hides the credentials and queries of URLs, and the values of the variables it was given.
class Redactor {
 public:
  // Pairs of a secret and the marker that is shown in its place.
  using Secrets = std::vector<std::pair<std::string, std::string>>;

  // Starts with the values of the node's variables whose names suggest a secret.
  Redactor();
  explicit Redactor(const Secrets& secrets) : secrets_(secrets.begin(), secrets.end()) {}

  // Shows the value as ${NAME}. A value is left alone if it is shorter than 8 bytes, or than 4
  // bytes if the name suggests a secret, since hiding "1" or "true" would ruin every message.
  void add(const std::string& name, std::string_view value);

  // Hides the passwords and queries of the text's URLs wherever they appear, since tools also print
  // parts of a URL.
  void add_urls(std::string_view text);

  // Returns the redacted text as valid UTF-8, so that it fits in JSON and in a protobuf string.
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
