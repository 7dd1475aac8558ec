// Unpacks zip and tar archives with Python's zipfile and tarfile, as Ray's agent does.
#pragma once

#include <functional>
#include <rayenv/files.hpp>
#include <stop_token>

namespace rayenv::agent {

struct UnpackRequest {
  std::string python;
  fs::path archive;
  fs::path folder;         // Must be empty, or not exist yet.
  bool strip_top = false;  // A lone top-level folder becomes the root.
  std::stop_token stop;
  std::function<void(const std::string&)> notify;  // Reports archive members that are skipped.
};

// Unpacks the archive by the rules in python/rayenv/_fetch/unpack.py.
Status unpack_archive(const UnpackRequest& request);

}  // namespace rayenv::agent
