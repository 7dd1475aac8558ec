#include "agent/store/store.h"

#include "agent/base/digest.h"
#include "agent/base/folders.h"
#include "agent/base/log.h"

namespace rayenv::agent {

Store::Store(fs::path root, Sizes sizes, Tasks& tasks,
             std::function<void(const Entry&)> before_eviction)
    : root_(std::move(root)),
      sizes_(std::move(sizes)),
      tasks_(tasks),
      before_eviction_(std::move(before_eviction)) {}

Result<std::unique_ptr<Store::Lease>> Store::open(const std::string& owner, const std::string& key,
                                                  const std::stop_token& stop, bool fetched) {
  // The name of a plugin that uses the store has no '-'.
  const Entry entry{owner, key, root_ / (fetched ? owner + "-fetched" : owner) / digest(key),
                    fetched};
  {
    std::unique_lock lock(mutex_);
    const auto settled = [&] { return !slots_.contains(entry.path) || !slots_[entry.path].busy; };
    if (!changed_.wait(lock, stop, settled)) {
      return Status(RAYENV_CANCELLED, "cancelled while another setup built the same thing");
    }
    const auto [slot, is_new] = slots_.try_emplace(entry.path, Slot{entry});
    if (!is_new) {
      ++slot->second.holders;
      return std::make_unique<Lease>(*this, entry, true);
    }
  }
  auto lease = std::make_unique<Lease>(*this, entry, false);
  RAYENV_TRY(make_private_folder(root_));
  RAYENV_TRY(remove_tree(entry.path));
  RAYENV_TRY(make_private_folder(entry.path));
  return lease;
}

void Store::Lease::publish() {
  if (std::exchange(ready_, true)) return;
  const auto size_bytes = tree_size_bytes(entry_.path);
  const std::lock_guard lock(store_.mutex_);
  auto& slot = store_.slots_.at(entry_.path);
  slot.busy = false;
  slot.size_bytes = size_bytes;
  store_.used_bytes_[store_.pool_of(entry_.owner)] += size_bytes;
  store_.changed_.notify_all();
  store_.make_room(entry_.owner);
}

void Store::release(const Entry& entry, bool ready) {
  if (!ready) return discard(entry);
  const std::lock_guard lock(mutex_);
  auto& slot = slots_.at(entry.path);
  --slot.holders;
  slot.last_used = Clock::now();
  make_room(entry.owner);
}

void Store::discard(const Entry& entry) {
  // What stays is removed, or reported, when this key is next built.
  if (const auto status = remove_tree(entry.path); !status.ok()) {
    log(Level::kWarning, status.message());
  }
  const std::lock_guard lock(mutex_);
  slots_.erase(entry.path);
  changed_.notify_all();
}

std::string Store::pool_of(const std::string& owner) const {
  return sizes_.own_bytes.contains(to_lower(owner)) ? to_lower(owner) : "";
}

void Store::make_room(const std::string& owner) {
  const auto pool = pool_of(owner);
  auto& used_bytes = used_bytes_[pool];
  while (used_bytes > (pool.empty() ? sizes_.shared_bytes : sizes_.own_bytes.at(pool))) {
    Slot* oldest = nullptr;
    for (auto& [path, slot] : slots_) {
      if (slot.busy || slot.holders > 0 || pool_of(slot.entry.owner) != pool) continue;
      if (oldest == nullptr || slot.last_used < oldest->last_used) oldest = &slot;
    }
    if (oldest == nullptr) return;
    oldest->busy = true;
    used_bytes -= oldest->size_bytes;
    tasks_.post([this, entry = oldest->entry] {
      log(Level::kInfo, "evicting " + entry.path.string());
      before_eviction_(entry);
      discard(entry);
    });
  }
}

}  // namespace rayenv::agent
