// Lets uv's installs share the wheels that they download, and nothing else.
//
// Ray runs uv with --no-cache, which is a new cache in a temp folder. So each install here gets
// such a cache too, with links to the unpacked wheels on the plugin's shelf. Index pages, source
// builds and URLs that may hold a secret go away with that cache.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::uv {

// These two throw std::filesystem's errors.
void lend_wheels(const fs::path& shelf, const fs::path& cache);
// Moves the wheels that uv has downloaded to the shelf, unless their URL has one of `secrets`.
void keep_wheels(const fs::path& cache, const fs::path& shelf, const Strings& secrets);

bool has_source_builds(const fs::path& cache);

}  // namespace rayenv::uv
