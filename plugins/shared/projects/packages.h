// The URIs by which Ray's fields name code.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::shared {

// Fails unless the value is a URI.
Status check_uri(const Value& value);
// The same for each item of a list.
Status check_uris(const Value& list);

// The folder that a local:// URI names, or else the one into which the archive is unpacked.
Result<fs::path> folder_of(const Call& call, const std::string& uri);

}  // namespace rayenv::shared
