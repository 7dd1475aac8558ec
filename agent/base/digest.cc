#include "agent/base/digest.h"

#include <openssl/sha.h>

#include <array>
#include <boost/algorithm/hex.hpp>

namespace rayenv::agent {

std::string digest(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), hash.data());
  std::string hex;
  boost::algorithm::hex_lower(hash.begin(), hash.begin() + 12, std::back_inserter(hex));
  return hex;
}

}  // namespace rayenv::agent
