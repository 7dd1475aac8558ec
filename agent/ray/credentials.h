// The cluster's token and TLS files, found as Ray finds them.
#pragma once

#include <rayenv/result.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

struct Credentials {
  struct Tls {
    std::string authority;  // All three members are PEM text.
    std::string certificate;
    std::string key;
  };

  struct Refusal {
    unsigned status;  // An HTTP status code.
    std::string text;
  };
  // Other nodes use this text to tell rayenv's agent from Ray's agent.
  static constexpr const char* kTokenIsMissing = "this cluster needs its token\n";

  // `token_auth` must come from Ray, since its default differs between Ray's versions.
  static Result<Credentials> load(const Environ& variables, bool token_auth);

  // Returns nullopt if this Authorization header is accepted. Compares the token in constant time.
  std::optional<Refusal> check(std::string_view authorization) const;

  std::string token;  // Empty if token auth is off.
  std::optional<Tls> tls;
};

}  // namespace rayenv::agent
