// Listing, evicting and verifying. Any process of the store's user may do so at any time.
#pragma once

#include <functional>
#include <map>

#include "agent/store/layout.h"

namespace rayenv::agent {

// A published entry, or one item on a plugin's shelf.
struct Stored {
  std::string owner;
  fs::path path;
  std::optional<Record> record;  // Nothing for an item on a shelf.
  // The disk it takes, where a file with several links is divided among them.
  uint64_t size_bytes = 0;
  uint64_t unshared_bytes = 0;  // What removing it would free.
  fs::file_time_type last_used = {};
  bool in_use = false;
};

struct StoreSizes {
  uint64_t shared_bytes = 0;
  std::map<std::string, uint64_t> own_bytes = {};  // For owners that have a pool to themselves.
};

// Runs before an entry whose record has a key is removed.
using EvictHook = std::function<void(const Stored&)>;

using SizesByPath = std::map<fs::path, uint64_t>;  // In bytes.

// The least recently used first. What is in `known` is not measured again.
std::vector<Stored> survey_store(const fs::path& root, const std::stop_token& stop = {},
                                 const SizesByPath& known = {});

struct Swept {
  size_t removed = 0;
  uint64_t freed_bytes = 0;
  bool still_over = false;  // What is in use does not fit.
  SizesByPath sizes = {};   // Of what is left.
};

// Removes what crashes left, and then the least recently used that nobody uses, until each pool
// fits its size.
Swept sweep_store(const fs::path& root, const StoreSizes& sizes, const EvictHook& before_eviction,
                  const std::stop_token& stop = {}, const SizesByPath& known = {});

// Reads all of an entry. If it is not as published, this says how, and it is not handed out again.
Status verify_entry(const Stored& entry);

}  // namespace rayenv::agent
