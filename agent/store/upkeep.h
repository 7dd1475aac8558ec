// Lists, evicts and verifies entries. Any process of the store's user may do so at any time.
#pragma once

#include <functional>
#include <map>

#include "agent/store/layout.h"

namespace rayenv::agent {

// A published entry, or one item on a plugin's shelf.
struct Stored {
  std::string owner;
  fs::path path;
  std::optional<Record> record;  // Empty for an item on a shelf.
  // The disk space used. The size of a file with several hard links is divided among the links.
  uint64_t size_bytes = 0;
  uint64_t unshared_bytes = 0;  // The space that removal would free.
  fs::file_time_type last_used = {};
  bool in_use = false;
};

struct StoreSizes {
  uint64_t total_bytes() const {
    auto total = shared_bytes;
    for (const auto& [owner, bytes] : own_bytes) total += bytes;
    return total;
  }

  uint64_t shared_bytes = 0;
  std::map<std::string, uint64_t> own_bytes = {};  // The limits of owners with their own pool.
};

// Runs before an entry whose record has a key is removed.
using EvictHook = std::function<void(const Stored&)>;

using SizesByPath = std::map<fs::path, uint64_t>;  // In bytes.

// Lists the store's entries and shelf items, least recently used first. Paths in `known` are not
// measured again.
std::vector<Stored> survey_store(const fs::path& root, const std::stop_token& stop = {},
                                 const SizesByPath& known = {});

struct SweepResult {
  size_t removed = 0;
  uint64_t freed_bytes = 0;
  bool still_over = false;  // What could not be evicted still exceeds a limit.
  SizesByPath sizes = {};   // The sizes of the remaining entries and shelf items.
};

// Removes leftovers of crashes, and then evicts unused entries and shelf items, least recently used
// first, until each pool fits its limit.
SweepResult sweep_store(const fs::path& root, const StoreSizes& sizes,
                        const EvictHook& before_eviction, const std::stop_token& stop = {},
                        const SizesByPath& known = {});

// Reads every file of an entry. If the entry has changed since it was published, retires the entry
// and returns the difference as an error.
Status verify_entry(const Stored& entry);

}  // namespace rayenv::agent
