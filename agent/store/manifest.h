// The list of what a folder held when it was published, by which a later write to it is found.
#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

// Python's __pycache__ folders are left out: they change with use, and Python checks them itself.
Status write_manifest(const fs::path& folder, const fs::path& manifest);

enum class Check {
  kQuick,     // Names, kinds, sizes and times. Reads a file only if its inode changed in secret.
  kContents,  // Reads every file.
};

// Fails, and names the first difference, unless the folder is as it was published.
Status check_manifest(const fs::path& folder, const fs::path& manifest, Check check);

// A hash that is quick rather than secure.
std::string content_hash(std::string_view bytes);
Result<std::string> file_hash(const fs::path& file);

}  // namespace rayenv::agent
