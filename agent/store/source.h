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

// Whether the URI can only ever mean one content: an upload that Ray named by its hash, a version
// in a bucket, or a file that is named by a commit id or a hash.
bool names_fixed_content(const Source& source);

// The name that Ray 2.61 gives the folder of this package.
std::string ray_folder_name(const Source& source);

}  // namespace rayenv::agent
