// Brings archives into the store.
#pragma once

#include "agent/ray/gcs.h"
#include "agent/store/store.h"

namespace rayenv::agent {

// The store's entry that holds the archive at `uri`, unpacked. See unpack_archive for `strip_top`.
Result<std::unique_ptr<Store::Lease>> fetch_archive(Store& store, Gcs& gcs, const std::string& uri,
                                                    bool strip_top, const std::stop_token& stop);

}  // namespace rayenv::agent
