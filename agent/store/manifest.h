// A manifest lists the files that a folder held when it was published, so that later writes to the
// folder can be detected.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

// Lists the files without reading them.
// Python's __pycache__ folders are left out: they change with use, and Python checks them itself.
Status write_manifest(const fs::path& folder, const fs::path& manifest);
// Adds the hash of each file that is still as the manifest lists it.
Status add_hashes(const fs::path& folder, const fs::path& manifest);

enum class Check {
  // Compares names, types, sizes and times. Reads a file only if its ctime has changed with no
  // visible cause.
  kQuick,
  kContents,  // Reads every file that has a hash.
};

// Returns an error that names the first difference, if the folder differs from its manifest.
Status check_manifest(const fs::path& folder, const fs::path& manifest, Check check);

// These two functions return a fast, non-cryptographic hash.
std::string content_hash(std::string_view bytes);
Result<std::string> file_hash(const fs::path& file);

}  // namespace rayenv::agent
