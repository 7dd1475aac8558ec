// The cluster's token and TLS files, found as Ray finds them.
#pragma once

#include <rayenv/result.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

struct Credentials {
  struct Tls {
    std::string authority;  // PEM text, all three.
    std::string certificate;
    std::string key;
  };

  struct Refusal {
    unsigned status;  // HTTP's.
    std::string text;
  };
  // Other nodes tell rayenv's agent from Ray's by these words.
  static constexpr const char* kTokenIsMissing = "this cluster needs its token\n";

  // Only Ray can say whether `token_auth` is on: its default differs between versions.
  static Result<Credentials> load(const Environ& variables, bool token_auth);

  // Nothing if a request with this Authorization header may pass. Takes constant time.
  std::optional<Refusal> check(std::string_view authorization) const;

  std::string token;  // Empty: token auth is off.
  std::optional<Tls> tls;
};

}  // namespace rayenv::agent
