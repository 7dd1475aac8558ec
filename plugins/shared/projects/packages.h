// Checks and resolves the URIs in working_dir, py_modules and java_jars.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::shared {

// Fails unless the value is a URI.
Status check_uri(const Value& value);
// Fails unless the value is a list of URIs.
Status check_uris(const Value& list);

// Returns the folder that a local:// URI names. For any other URI, unpacks the archive and returns
// its folder.
Result<fs::path> folder_of(const Call& call, const std::string& uri);

}  // namespace rayenv::shared
