// libarchive does not compare gzip's checksum with what it has read.
#pragma once

#include "agent/store/archive.h"

namespace rayenv::agent {

// Reads it to its end. Anything that is not gzip passes.
Status check_gzip(const ArchiveSource& source, const std::stop_token& stop);

}  // namespace rayenv::agent
