// Reads the current content of a URI. Downloads are kept in the store.
#pragma once

#include "agent/ray/gcs.h"
#include "agent/store/source.h"
#include "agent/store/store.h"

namespace rayenv::agent {

struct FetchContext {
  Store& store;
  Gcs& gcs;
  std::string python;
  Store::Request request;  // Has owner, label and on_damage. `rayenv prepare` sets is_prepared.
  std::stop_token stop;
  std::function<void(const std::string&)> notify;
};

struct Content {
  // Unpacks into `folder`, or copies the file there, as the RAYENV_FETCH_* flags say.
  Status write_to(const fs::path& folder, const FetchContext& context, const Source& source,
                  uint32_t flags) const;

  // An error means that the URI cannot be read now. Of the other members, only `is_changed` is then
  // set.
  Status status = {};
  bool is_changed = false;  // The server reported that the earlier download is outdated.
  std::string hash = {};
  std::string bytes = {};  // The content, unless it is in `file`.
  fs::path file = {};
  std::shared_ptr<Store::Lease> download = {};
};

// Reads the URI. `has_fallback` means that the caller has a usable copy, so a server that does not
// answer gets a shorter time-out.
Content read_content(const FetchContext& context, const Source& source, bool has_fallback);

// Returns the notice that tells a driver that the URI cannot be read now, and that its job uses the
// node's earlier copy.
std::string fallback_notice(const Source& source, const Status& failure);

}  // namespace rayenv::agent
