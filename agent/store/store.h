// Folders that are built once for each key, and shared by all of a user's agents.
#pragma once

#include <memory>

#include "agent/base/tasks.h"
#include "agent/store/upkeep.h"
#include "agent/supervisor/keeper.h"

namespace rayenv::agent {

inline constexpr const char* kKeptHolds = "hold/";

// Those who may see each other's writes to a folder: as a rule, the workers of one job.
struct Tenant {
  std::string name = {};
  bool starts_job = false;  // It will start drivers, whose jobs then take its name.
};

// A folder is built where it stays, since a virtualenv embeds its path, and nobody else is given it
// until it is published. A tenant keeps the copy that it holds. Anyone else gets it only if it is
// of the version wanted and has not been written to, and otherwise builds another.
class Store {
 public:
  struct Request {
    std::string owner;  // The name of a folder.
    std::string key;
    std::string label = {};  // For lists, so with no secret.
    Tenant tenant = {};
    // Asked for unless the tenant holds a copy. Null: there is only one.
    std::function<Result<std::string>()> version = {};
    std::string realm = {};  // Equal keys of different realms are different entries.
    bool has_evict_hook = false;
    std::function<void(const std::string&)> on_damage = {};
  };

  // Keeps a copy, or a shelf, from eviction.
  struct Hold;

  // If it is the builder's and was never published, the folder goes with it and the next waiter
  // builds.
  class Lease {
   public:
    Lease(Store& store, KeyFolder key, Tenant tenant);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    fs::path path() const { return key_.content(record_.copy); }
    const std::string& label() const { return record_.label; }
    const std::string& tenant() const { return tenant_.name; }
    bool ready() const { return !turn_; }
    Status publish();
    // For a builder: the intact copy of an earlier version, or "".
    fs::path previous() const { return previous_ ? key_.content(previous_->copy) : ""; }
    // Takes that in place of building.
    Status keep_previous();
    // Lets go of a published copy that has turned out to be of no use to anyone.
    void withdraw();
    // For work that outlasts the tenant.
    std::shared_ptr<Hold> hold() const { return hold_; }

   private:
    friend class Store;

    Status take(Record record);
    void end_turn();

    Store& store_;
    const KeyFolder key_;
    const Tenant tenant_;
    Record record_;
    std::optional<Record> previous_;
    std::optional<FileLock> turn_;  // The key's lock, while it is being built.
    std::shared_ptr<Hold> hold_;
  };

  struct Shelf {
    fs::path path;
    std::shared_ptr<Hold> hold;
  };

  // `before_eviction` runs with no lock held but that entry's. Through `keeper`, what is held
  // stays so if this process dies.
  Store(fs::path root, StoreSizes sizes, Tasks& tasks, EvictHook before_eviction,
        Keeper* keeper = nullptr);

  // Waits while another builds or evicts this key. If the lease is not ready, its holder builds.
  Result<std::unique_ptr<Lease>> open(const Request& request, const std::stop_token& stop);
  // For a tenant that held this copy under the last host, whatever has been written to it.
  Result<std::unique_ptr<Lease>> reopen(const fs::path& copy, const std::string& tenant);
  // See rayenv_ext_store.
  Result<Shelf> open_shelf(const std::string& owner);

  // Has the store brought within its size, soon.
  void sweep();
  // The size in bytes of each entry and shelved item at the last sweep. Others may use the store
  // too, so this asks for another once that is old.
  std::map<fs::path, uint64_t> measured_sizes();
  uint64_t limit_bytes() const;
  // Lets the sweep that is due go on for a moment, without its pause, and then ends sweeping.
  void stop();

 private:
  Result<std::shared_ptr<Hold>> hold(const fs::path& file, std::optional<KeyFolder> key);
  bool join_tenant(Lease& lease);
  void keep_sweeping();

  const fs::path root_;
  const StoreSizes sizes_;
  Tasks& tasks_;
  const EvictHook before_eviction_;
  Keeper* const keeper_;
  std::atomic<uint64_t> last_hold_ = 0;
  std::stop_source hurry_;
  std::stop_source stop_;
  std::mutex mutex_;  // Guards all below.
  std::condition_variable swept_;
  std::multimap<fs::path, Lease*> leases_;  // The ready ones, by key folder.
  bool sweeping_ = false;
  bool sweep_due_ = false;
  bool over_size_ = false;
  std::map<fs::path, uint64_t> measured_;
  Clock::time_point measured_at_ = Clock::now();
};

}  // namespace rayenv::agent
