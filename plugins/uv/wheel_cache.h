// Lets uv's installs share the wheels that they download, and nothing else.
//
// Ray runs uv with --no-cache, which gives uv a new cache in a temp folder. Each install here also
// gets a temporary uv cache (`cache`), filled from the plugin's wheel cache (`shelf`). Index pages,
// source builds and URLs that may hold a secret are deleted with the temporary cache.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::uv {

// These functions throw std::filesystem errors.

// Copies each stored wheel's metadata into uv's cache, so that uv can resolve with no download.
void restore_metadata(const fs::path& shelf, const fs::path& cache);
// Adds to uv's cache the stored wheels named in `plan`, the output of `uv pip install --dry-run`.
void restore_wheels(const fs::path& shelf, const fs::path& cache, const std::string& plan);
// Moves the wheels that uv downloaded to the wheel cache, except those whose URL looks like it
// holds a token or contains one of `secrets`.
void keep_wheels(const fs::path& cache, const fs::path& shelf, const Strings& secrets);

bool has_source_builds(const fs::path& cache);

// Removes uv's own caches, which rayenv 0.1.0 kept on the shelf. They may hold signed URLs.
void remove_legacy_caches(const fs::path& shelf);

}  // namespace rayenv::uv
