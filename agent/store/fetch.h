// Brings archives and files into the store.
#pragma once

#include "agent/ray/gcs.h"
#include "agent/store/store.h"

namespace rayenv::agent {

struct FetchContext {
  Store& store;
  Gcs& gcs;
  std::string python;
  std::string owner;
  std::stop_token stop;
};

struct Fetched {
  std::unique_ptr<Store::Lease> lease;
  fs::path path;
};

// See rayenv_ext_fetch. `flags` are RAYENV_FETCH_* flags.
Result<Fetched> fetch(const FetchContext& context, const std::string& uri, uint32_t flags);

}  // namespace rayenv::agent
