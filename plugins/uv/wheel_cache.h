// Lets uv's installs share the wheels that they download, and nothing else.
//
// Ray runs uv with --no-cache, which is a new cache in a temp folder. So each install here gets
// such a cache too, with the wheels from the plugin's shelf that it needs. Index pages, source
// builds and URLs that may hold a secret go away with that cache.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::uv {

// These throw std::filesystem's errors.

// Gives the cache each stored wheel's metadata, so that uv can resolve with no download.
void lend_metadata(const fs::path& shelf, const fs::path& cache);
// Gives it the stored wheels that `plan` names, which is the output of `uv pip install --dry-run`.
void lend_wheels(const fs::path& shelf, const fs::path& cache, const std::string& plan);
// Moves the wheels that uv has downloaded to the shelf, unless their URL has one of `secrets`.
void keep_wheels(const fs::path& cache, const fs::path& shelf, const Strings& secrets);

bool has_source_builds(const fs::path& cache);

// Release 0.1.0 kept uv's own caches on the shelf, and they may hold signed URLs.
void remove_first_releases_caches(const fs::path& shelf);

}  // namespace rayenv::uv
