// Downloads from web servers and clouds.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <stop_token>

namespace rayenv::agent {

const Strings& remote_schemes();

struct Download {
  enum class Outcome { kSaved, kUnchanged, kUnreachable };
  Outcome outcome = Outcome::kSaved;
  // If saved: the server's name for this version, such as an ETag, or "". If unreachable: why.
  std::string detail;
};

// The node's Python does it, with the clients, and so the credentials, that Ray's agent would use.
// It saves nothing if the server still has `known_version`.
Result<Download> download(const std::string& python, const std::string& uri, const fs::path& file,
                          const std::string& known_version, const std::stop_token& stop);

}  // namespace rayenv::agent
