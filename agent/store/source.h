// Parses the URI of an archive or file, and derives file and folder names from it.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

struct Source {
  std::string uri;
  std::string scheme;
  fs::path file = {};  // The local path of a file:// URI.
};

// Parses a URI. Fails if rayenv cannot fetch its scheme.
Result<Source> locate(const std::string& uri);

// Returns the name under which the source's file is saved: one path component, never empty.
fs::path file_name(const Source& source);

// Returns whether the URI's content can never change: the URI names an upload that Ray named by its
// hash, an object version in a bucket, or a file that is named by a commit id or a hash.
bool names_fixed_content(const Source& source);

// Returns the name that Ray 2.61 gives the folder of this package.
std::string ray_folder_name(const Source& source);

}  // namespace rayenv::agent
