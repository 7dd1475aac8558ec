// What a URI names.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

struct Source {
  std::string uri;
  std::string scheme;
  fs::path file = {};  // For file://.
};

// Fails for a scheme that nothing here can fetch.
Result<Source> locate(const std::string& uri);

// The name under which its file is kept: one part of a path, and never empty.
fs::path file_name(const Source& source);

}  // namespace rayenv::agent
