#include "agent/ray/credentials.h"

#include <openssl/crypto.h>

#include <rayenv/files.hpp>

namespace rayenv::agent {
namespace {

Result<std::string> load_token(const Environ& variables) {
  std::string text(trim(lookup(variables, "RAY_AUTH_TOKEN")));
  if (text.empty()) {
    auto path = lookup(variables, "RAY_AUTH_TOKEN_PATH");
    if (path.empty()) path = lookup(variables, "HOME") + "/.ray/auth_token";
    const auto file = read_file(path).value_or("");
    text = trim(file.substr(0, file.find('\n')));
  }
  if (!text.empty()) return text;
  return error("Ray's token auth is on, but there is no token")
      .hint("set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, or write ~/.ray/auth_token");
}

Result<std::string> load_pem(const Environ& variables, const std::string& name) {
  auto text = read_file(lookup(variables, name));
  if (!text.ok()) return text.status().context("RAY_USE_TLS needs " + name);
  return text;
}

}  // namespace

Result<Credentials> Credentials::load(const Environ& variables, bool token_auth) {
  Credentials credentials;
  if (token_auth) {
    RAYENV_ASSIGN(token, load_token(variables));
    credentials.token = token;
  }
  if (contains({"1", "true"}, to_lower(lookup(variables, "RAY_USE_TLS")))) {
    RAYENV_ASSIGN(authority, load_pem(variables, "RAY_TLS_CA_CERT"));
    RAYENV_ASSIGN(certificate, load_pem(variables, "RAY_TLS_SERVER_CERT"));
    RAYENV_ASSIGN(key, load_pem(variables, "RAY_TLS_SERVER_KEY"));
    credentials.tls = {authority, certificate, key};
  }
  return credentials;
}

std::optional<Credentials::Refusal> Credentials::check(std::string_view authorization) const {
  if (token.empty()) return {};
  if (authorization.empty()) return Refusal{401, kTokenIsMissing};
  const auto expected = "Bearer " + token;
  if (authorization.size() == expected.size() &&
      CRYPTO_memcmp(authorization.data(), expected.data(), expected.size()) == 0) {
    return {};
  }
  return Refusal{403, "the token is wrong\n"};
}

}  // namespace rayenv::agent
