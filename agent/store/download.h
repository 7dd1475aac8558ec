// Downloads files from web servers and cloud storage.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <stop_token>

namespace rayenv::agent {

const Strings& remote_schemes();

struct Download {
  enum class Outcome {
    kSaved,
    kUnchanged,    // The server still has the known version.
    kOutdated,     // The server has another version, which could not be downloaded.
    kUnavailable,  // The server gave no answer, or is out of service.
    kFailed,       // The server refused, or the node lacks a client or its credentials.
  };
  Outcome outcome = Outcome::kFailed;
  // For kSaved, the server's name for this version, such as an ETag, or "". For a failure, the
  // cause.
  std::string detail;
};

struct DownloadRequest {
  std::string python;
  std::string uri;
  fs::path file;
  std::string known_version;
  bool has_fallback = false;  // The node has a usable copy, so the time-out is shorter.
  std::stop_token stop;
};

// Downloads in the node's Python, with the same clients and credentials as Ray's agent.
Result<Download> download(const DownloadRequest& request);

}  // namespace rayenv::agent
