// Brings archives and files into the store.
#pragma once

#include "agent/store/content.h"

namespace rayenv::agent {

// Implements rayenv_ext_fetch for entries in the store. `flags` are RAYENV_FETCH_* flags.
Result<std::unique_ptr<Store::Lease>> fetch(const FetchContext& context, const Source& source,
                                            uint32_t flags);

}  // namespace rayenv::agent
