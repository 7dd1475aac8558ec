// Brings archives and files into the store.
#pragma once

#include "agent/store/content.h"

namespace rayenv::agent {

struct Fetched {
  std::unique_ptr<Store::Lease> lease;
  fs::path path;
};

// See rayenv_ext_fetch. `flags` are RAYENV_FETCH_* flags.
Result<Fetched> fetch(const FetchContext& context, const Source& source, uint32_t flags);

}  // namespace rayenv::agent
