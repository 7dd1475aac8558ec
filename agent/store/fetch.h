// Brings archives and files into the store.
#pragma once

#include "agent/ray/gcs.h"
#include "agent/store/store.h"

namespace rayenv::agent {

struct FetchContext {
  Store& store;
  Gcs& gcs;
  std::string python;
  Store::Request request;  // All but its key and its version.
  std::stop_token stop;
  std::function<void(const std::string&)> notify;
};

struct Fetched {
  std::unique_ptr<Store::Lease> lease;
  fs::path path;
};

// See rayenv_ext_fetch. `flags` are RAYENV_FETCH_* flags. The source is checked for change unless
// the tenant holds a copy of it.
Result<Fetched> fetch(const FetchContext& context, const std::string& uri, uint32_t flags);

}  // namespace rayenv::agent
