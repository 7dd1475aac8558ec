// Folders that are built once for each key and shared.
#pragma once

#include <map>
#include <memory>
#include <rayenv/files.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// A folder is built where it stays, since a virtualenv embeds its path, and nobody else is given
// it until it is published. Entries that nobody holds are evicted, least recently used first,
// when their pool is over its size. The store lasts as long as the agent.
class Store {
 public:
  struct Entry {
    std::string owner;  // The plugin that asked for it.
    std::string key;
    fs::path path;
    bool fetched = false;  // The key is then the host's, and not the plugin's.
  };

  struct Sizes {
    uint64_t shared_bytes = 0;
    std::map<std::string, uint64_t> own_bytes = {};  // For owners that have a pool to themselves.
  };

  // Keeps its entry from eviction. If it is the builder's and was never published, the folder
  // goes with it and the next waiter builds.
  class Lease {
   public:
    Lease(Store& store, Entry entry, bool ready)
        : store_(store), entry_(std::move(entry)), ready_(ready) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { store_.release(entry_, ready_); }

    const Entry& entry() const { return entry_; }
    bool ready() const { return ready_; }
    void publish();

   private:
    Store& store_;
    Entry entry_;
    bool ready_;
  };

  // `before_eviction` runs on a task, with no lock held.
  Store(fs::path root, Sizes sizes, Tasks& tasks,
        std::function<void(const Entry&)> before_eviction);

  // Waits while another builds or evicts this key. If the lease is not ready, its holder builds.
  Result<std::unique_ptr<Lease>> open(const std::string& owner, const std::string& key,
                                      const std::stop_token& stop, bool fetched = false);

 private:
  struct Slot {
    Entry entry;
    bool busy = true;  // Being built or evicted.
    size_t holders = 1;
    uint64_t size_bytes = 0;
    Clock::time_point last_used = {};
  };

  void release(const Entry& entry, bool ready);
  void discard(const Entry& entry);
  void make_room(const std::string& owner);             // Needs mutex_.
  std::string pool_of(const std::string& owner) const;  // Empty: the shared one.

  const fs::path root_;
  const Sizes sizes_;
  Tasks& tasks_;
  const std::function<void(const Entry&)> before_eviction_;
  std::mutex mutex_;  // Guards slots_ and used_bytes_.
  std::condition_variable_any changed_;
  std::map<fs::path, Slot> slots_;
  std::map<std::string, uint64_t> used_bytes_;  // By pool, of the slots that are not busy.
};

}  // namespace rayenv::agent
