// Finds out what a URI holds now. Downloads are kept in the store.
#pragma once

#include "agent/ray/gcs.h"
#include "agent/store/source.h"
#include "agent/store/store.h"

namespace rayenv::agent {

struct FetchContext {
  Store& store;
  Gcs& gcs;
  std::string python;
  bool is_preparing = false;  // Under `rayenv prepare`.
  Store::Request request;     // Its owner, label and on_damage are set.
  std::stop_token stop;
  std::function<void(const std::string&)> notify;
};

struct Content {
  // Unpacks into `folder`, or copies the file there, as the RAYENV_FETCH_* flags say.
  Status write_to(const fs::path& folder, const FetchContext& context, const Source& source,
                  uint32_t flags) const;

  // Not ok: the URI cannot be read now, and only `is_changed` below is set.
  Status status = {};
  bool is_changed = false;  // The server has said that what was downloaded earlier is outdated.
  std::string hash = {};
  std::string bytes = {};  // Unless they are in `file`.
  fs::path file = {};
  std::shared_ptr<Store::Lease> download = {};
};

// `has_fallback`: the caller has a copy that can serve, so a silent server gets less time.
Content read_content(const FetchContext& context, const Source& source, bool has_fallback);

// The notice for a driver whose job gets the node's earlier copy of a URI that cannot be read now.
std::string serves_anyway(const Source& source, const Status& failure);

}  // namespace rayenv::agent
