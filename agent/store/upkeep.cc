#include "agent/store/upkeep.h"

#include <sys/stat.h>

#include <rayenv/text.hpp>

#include "agent/base/folders.h"
#include "agent/base/log.h"
#include "agent/store/manifest.h"

namespace rayenv::agent {
namespace {

constexpr uint64_t kBlockBytes = 512;

void measure(Stored& stored) {
  stored.size_bytes = stored.unshared_bytes = 0;
  const auto whole = stored.record ? stored.path.parent_path() : stored.path;
  walk_tree(whole, [&](std::string_view, const struct stat& info) {
    const auto bytes = static_cast<uint64_t>(info.st_blocks) * kBlockBytes;
    const uint64_t links = S_ISDIR(info.st_mode) ? 1 : std::max<uint64_t>(info.st_nlink, 1);
    stored.size_bytes += bytes / links;
    if (links == 1) stored.unshared_bytes += bytes;
  });
}

fs::file_time_type time_of(const fs::path& file) {
  std::error_code ignored;
  return fs::last_write_time(file, ignored);
}

bool is_draft(const fs::path& item) { return item.filename().native().starts_with('.'); }

std::vector<KeyFolder> keys_of(const fs::path& owner_folder) {
  std::vector<KeyFolder> keys;
  for (const auto& path : list_folder(owner_folder)) {
    if (!path.filename().native().starts_with(kShelf)) keys.emplace_back(path);
  }
  return keys;
}

// Removes unused copies and the shelves' drafts. Returns false if a draft has to stay because its
// shelf is in use.
bool remove_leftovers(const fs::path& root) {
  bool done = true;
  for (const auto& owner_folder : list_folder(root)) {
    for (const auto& key : keys_of(owner_folder)) {
      if (const auto lock = FileLock::take_if_free(key.lock_file())) key.tidy();
    }
    const auto items = list_folder(owner_folder / kShelf);
    if (std::ranges::none_of(items, is_draft)) continue;
    const auto lock = FileLock::take_if_unused(owner_folder / kShelfLock);
    done = done && lock;
    for (const auto& item : items) {
      if (lock && is_draft(item)) (void)remove_tree(item);
    }
  }
  return done;
}

// evict_entry and evict_item return false if their target has come into use since the survey.
bool evict_entry(const Stored& entry, const EvictHook& before_eviction) {
  const KeyFolder key(entry.path.parent_path());
  const auto lock = FileLock::take_if_free(key.lock_file());
  if (!lock || time_of(key.record_file()) != entry.last_used ||
      key.is_held(entry.path.filename())) {
    return false;
  }
  key.retire();
  if (entry.record && entry.record->key) before_eviction(entry);
  key.tidy();
  return true;
}

bool evict_item(const Stored& item) {
  const auto shelf = item.path.parent_path();
  const auto aside = shelf / ("." + new_copy_name());
  {
    const auto lock = FileLock::take_if_unused(shelf.parent_path() / kShelfLock);
    if (!lock || ::rename(item.path.c_str(), aside.c_str()) != 0) return false;
  }
  (void)remove_tree(aside);  // Anything left counts as a draft, which a later sweep removes.
  return true;
}

void shrink(std::vector<Stored> pool, uint64_t limit_bytes, const EvictHook& before_eviction,
            const std::stop_token& stop, SweepResult& swept) {
  const auto is_prepared = [](const Stored& stored) {
    return stored.record && stored.record->is_prepared;
  };
  uint64_t used_bytes = 0;
  uint64_t prepared_bytes = 0;
  for (const auto& stored : pool) {
    used_bytes += stored.size_bytes;
    if (is_prepared(stored)) prepared_bytes += stored.size_bytes;
  }
  // Repeat until a round removes nothing, because removing an entry may leave a shelf item with the
  // last link to its files.
  for (size_t before = SIZE_MAX; std::exchange(before, swept.removed) != swept.removed;) {
    for (auto& stored : pool) {
      if (used_bytes <= limit_bytes || stop.stop_requested()) return;
      if (stored.in_use || stored.path.empty()) continue;
      // A node with no network cannot rebuild prepared entries, so they may keep half of the limit.
      if (is_prepared(stored) && limit_bytes > 0 && prepared_bytes <= limit_bytes / 2) continue;
      measure(stored);
      // Keep a shelf item whose files are mostly shared with entries. Removing the item would free
      // little, and the next entry could not share its files.
      if (!stored.record && limit_bytes > 0 && stored.unshared_bytes * 2 < stored.size_bytes) {
        continue;
      }
      if (!(stored.record ? evict_entry(stored, before_eviction) : evict_item(stored))) continue;
      swept.sizes.erase(stored.path);
      log(Level::kInfo, "evicted from the store: " + std::exchange(stored.path, {}).string());
      ++swept.removed;
      if (is_prepared(stored)) prepared_bytes -= std::min(prepared_bytes, stored.size_bytes);
      swept.freed_bytes += stored.unshared_bytes;
      // With a limit of 0, everything is removed regardless of rounding in the sizes.
      if (limit_bytes > 0) used_bytes -= std::min(used_bytes, stored.unshared_bytes);
    }
  }
  swept.still_over = swept.still_over || used_bytes > limit_bytes;
}

}  // namespace

std::vector<Stored> survey_store(const fs::path& root, const std::stop_token& stop,
                                 const SizesByPath& known) {
  std::vector<Stored> all;
  for (const auto& owner_folder : list_folder(root)) {
    std::string owner = owner_folder.filename();
    if (owner.ends_with(kFetchedSuffix)) owner.resize(owner.size() - kFetchedSuffix.size());
    for (const auto& key : keys_of(owner_folder)) {
      if (const auto record = key.read_record()) {
        all.push_back({.owner = owner,
                       .path = key.content(record->copy),
                       .record = record,
                       .last_used = time_of(key.record_file()),
                       .in_use = key.is_held(record->copy)});
      }
    }
    for (const auto& item : list_folder(owner_folder / kShelf)) {
      if (is_draft(item)) continue;
      all.push_back({.owner = owner, .path = item, .record = {}, .last_used = time_of(item)});
    }
  }
  for (auto& stored : all) {
    if (stop.stop_requested()) return {};
    if (known.contains(stored.path)) {
      stored.size_bytes = known.at(stored.path);
    } else {
      measure(stored);
    }
  }
  std::ranges::stable_sort(all, {}, &Stored::last_used);
  return all;
}

SweepResult sweep_store(const fs::path& root, const StoreSizes& sizes,
                        const EvictHook& before_eviction, const std::stop_token& stop,
                        const SizesByPath& known) {
  SweepResult swept{.still_over = !remove_leftovers(root)};
  std::map<std::string, std::vector<Stored>> pools;  // The shared pool has the name "".
  for (auto& stored : survey_store(root, stop, known)) {
    const auto owner = to_lower(stored.owner);
    swept.sizes[stored.path] = stored.size_bytes;
    pools[sizes.own_bytes.contains(owner) ? owner : ""].push_back(std::move(stored));
  }
  for (auto& [name, pool] : pools) {
    shrink(std::move(pool), name.empty() ? sizes.shared_bytes : sizes.own_bytes.at(name),
           before_eviction, stop, swept);
  }
  return swept;
}

Status verify_entry(const Stored& entry) {
  const KeyFolder key(entry.path.parent_path());
  const auto lock = FileLock::take(key.lock_file(), FileLock::Kind::kExclusive, {});
  RAYENV_TRY(lock.status());
  const auto record = key.read_record();
  Status status;
  if (record) {
    status =
        check_manifest(key.content(record->copy), key.manifest(record->copy), Check::kContents);
    if (!status.ok()) key.retire();
  }
  key.tidy();
  return status;
}

}  // namespace rayenv::agent
