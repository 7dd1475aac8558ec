#include "agent/server/status_route.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <boost/algorithm/hex.hpp>

#include "agent/base/tasks.h"
#include "agent/http/client.h"

namespace rayenv::agent {
namespace {

// The challenge is the agent's own time in seconds, so the two machines' clocks need not agree.
constexpr std::string_view kChallengeLabel = "challenge: ";
constexpr double kChallengeLifeSeconds = 60;

// Returns the value of the Authorization header that answers a challenge.
std::string sign(const std::string& token, const std::string& node_id,
                 const std::string& challenge) {
  const auto text = std::string(kStatusRoute) + " " + node_id + " " + challenge;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> signature{};
  HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(), signature.data(), nullptr);
  auto header = "Rayenv-Signature " + challenge + " ";
  boost::algorithm::hex_lower(signature, std::back_inserter(header));
  return header;
}

bool is_signed(const std::string& token, const std::string& node_id,
               const std::string& authorization) {
  const auto words = split(authorization, ' ');
  if (words.size() != 3) return false;
  const auto age = unix_time() - static_cast<double>(std::strtoll(words[1].c_str(), nullptr, 10));
  const auto expected = sign(token, node_id, words[1]);
  return age >= 0 && age <= kChallengeLifeSeconds && authorization.size() == expected.size() &&
         CRYPTO_memcmp(authorization.data(), expected.data(), expected.size()) == 0;
}

Result<HttpResponse> request_status(const NodeAddresses& node, const std::string& method,
                                    const std::string& authorization = "") {
  return send_request({method, kStatusRoute, authorization, "", node.ip_address},
                      static_cast<uint16_t>(node.agent_port));
}

Status unexpected(const HttpResponse& reply) {
  return error("the agent answered with the status " + std::to_string(reply.status));
}

}  // namespace

std::optional<Credentials::Refusal> check_status_request(const Credentials& credentials,
                                                         const std::string& node_id,
                                                         const std::string& authorization) {
  auto refusal = credentials.check(authorization);
  if (!refusal || is_signed(credentials.token, node_id, authorization)) return {};
  const auto challenge = std::to_string(static_cast<int64_t>(unix_time()));
  refusal->text.append(kChallengeLabel).append(challenge).append("\n");
  return refusal;
}

// Ray's agent and rayenv both check the token before the route, but word the refusal differently.
Result<bool> runs_rayenv(const NodeAddresses& node) {
  RAYENV_ASSIGN(reply, request_status(node, "GET"));
  if (reply.status == 401) return reply.body.starts_with(Credentials::kTokenIsMissing);
  if (reply.status == 404 || reply.status == 405) return reply.status == 405;
  return unexpected(reply);
}

Result<std::string> fetch_status(const NodeAddresses& node, const Credentials& credentials) {
  RAYENV_ASSIGN(first, request_status(node, "POST"));
  if (first.status == 200) return std::move(first.body);
  if (first.status != 401) return unexpected(first);
  const auto label = first.body.find(kChallengeLabel);
  if (label == std::string::npos) {
    return error("the agent takes no signature, and the token is not sent to a port without TLS")
        .hint("install the same version of rayenv on that node");
  }
  const auto challenge = std::strtoll(&first.body[label + kChallengeLabel.size()], nullptr, 10);
  RAYENV_ASSIGN(second,
                request_status(node, "POST",
                               sign(credentials.token, node.node_id, std::to_string(challenge))));
  if (second.status == 403) return error("the agent has a different token from the cluster's GCS");
  if (second.status != 200) return unexpected(second);
  return std::move(second.body);
}

}  // namespace rayenv::agent
