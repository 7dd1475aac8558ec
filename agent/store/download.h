// Downloads from web servers and clouds.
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
  // If saved: the server's name for this version, such as an ETag, or "". After a failure: why.
  std::string detail;
};

struct DownloadRequest {
  std::string python;
  std::string uri;
  fs::path file;
  std::string known_version;
  bool has_fallback = false;  // A copy on the node can serve, so a silent server gets less time.
  std::stop_token stop;
};

// The node's Python does it, with the clients, and so the credentials, that Ray's agent would use.
Result<Download> download(const DownloadRequest& request);

}  // namespace rayenv::agent
