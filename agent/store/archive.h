// Unpacks zip and tar archives with Python's zipfile and tarfile, as Ray's agent does.
#pragma once

#include <functional>
#include <rayenv/files.hpp>
#include <stop_token>

namespace rayenv::agent {

struct UnpackRequest {
  std::string python;
  fs::path archive;
  fs::path folder;         // Empty, or not there yet.
  bool strip_top = false;  // A lone top-level folder becomes the root.
  std::stop_token stop;
  std::function<void(const std::string&)> notify;  // Told of members that are left out.
};

// python/rayenv/_fetch/unpack.py has the rules.
Status unpack_archive(const UnpackRequest& request);

}  // namespace rayenv::agent
