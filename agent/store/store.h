// Folders that are built once for each key, and shared by all of a user's agents.
#pragma once

#include <memory>
#include <set>

#include "agent/base/tasks.h"
#include "agent/handover/supervisor_link.h"
#include "agent/store/upkeep.h"

namespace rayenv::agent {

inline constexpr const char* kSavedHolds = "hold/";

// A folder is built where it stays, since a virtualenv embeds its path, and nobody else is given it
// until it is published. The first time that this Store hands out a copy, it checks that nothing
// has written to the copy, and otherwise builds another. After that, a node's jobs share the copy
// as it is, as they do under Ray's agent.
class Store {
 public:
  struct Request {
    std::string owner;  // The name of a folder.
    std::string key;
    std::string label = {};    // For lists, so with no secret.
    std::string version = {};  // A copy of another version is replaced.
    std::string realm = {};    // Equal keys of different realms are different entries.
    // Replaces the stored copy too, unless this Store holds that copy now.
    bool reuse_only_if_held = false;
    bool may_build = true;           // If not, a missing entry gives RAYENV_NOT_FOUND.
    bool is_prepared = false;        // See Record.
    bool must_be_unchanged = false;  // Checks even a copy that this Store has handed out.
    bool has_evict_hook = false;
    std::function<void(const std::string&)> on_damage = {};
  };

  // Keeps a copy, or a shelf, from eviction.
  struct Hold;

  // If it is the builder's and was never published, the folder goes with it and the next waiter
  // builds.
  class Lease {
   public:
    Lease(Store& store, KeyFolder key);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    fs::path path() const { return key_.content(record_.copy); }
    const std::string& label() const { return record_.label; }
    const std::string& version() const { return record_.version; }
    bool ready() const { return !turn_; }
    Status publish();
    // For a builder: the version to record, in place of the request's.
    void set_version(std::string version) { record_.version = std::move(version); }
    // For a builder: the intact copy of an earlier version, or "".
    fs::path previous() const { return previous_ ? key_.content(previous_->copy) : ""; }
    std::string previous_version() const { return previous_.value_or(Record()).version; }
    // Takes the earlier copy in place of building, and records this lease's version for it.
    Status keep_previous();
    // The earlier copy is never handed out again, even if this build fails.
    void retire_previous();
    // Lets go of a published copy that has turned out to be of no use to anyone.
    void withdraw();
    // For work that outlasts the lease.
    std::shared_ptr<Hold> hold() const { return hold_; }

   private:
    friend class Store;

    Status take(Record record);
    void end_turn();

    Store& store_;
    const KeyFolder key_;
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
        SupervisorLink* supervisor = nullptr);

  // Waits while another builds or evicts this key. If the lease is not ready, its holder builds.
  Result<std::unique_ptr<Lease>> open(const Request& request, const std::stop_token& stop);
  // The key's copy, of whichever version, if this Store has handed it out before. Otherwise null.
  std::unique_ptr<Lease> open_used(Request request);
  // For a copy that the last host held, whatever has been written to it.
  Result<std::unique_ptr<Lease>> reopen(const fs::path& copy, const std::string& version);
  // See rayenv_ext_store.
  Result<Shelf> open_shelf(const std::string& owner);
  // See RAYENV_FACT_NODE_CLUSTER_NUMBER. This Store holds the number until it stops.
  Result<size_t> cluster_number(const std::string& cluster);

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
  KeyFolder folder_of(const Request& request) const;
  bool share_held_copy(Lease& lease, const Request& request);
  Status check_copy(const KeyFolder& key, const std::string& copy, bool even_if_checked);
  void keep_marks_fresh(const std::stop_token& stop);
  // If the store is nearly full, evicts before it returns, as Ray's agent does after a setup. So
  // setups that follow each other cannot outrun the sweeps and fill the disk.
  void make_room();
  void sweep_now();
  void keep_sweeping();

  const fs::path root_;
  const StoreSizes sizes_;
  Tasks& tasks_;
  const EvictHook before_eviction_;
  SupervisorLink* const supervisor_;
  std::atomic<uint64_t> last_hold_ = 0;
  std::stop_source hurry_;
  std::stop_source stop_;
  std::mutex number_mutex_;  // Guards the next two.
  std::shared_ptr<Hold> number_hold_;
  size_t number_ = 0;
  std::mutex sweep_mutex_;  // Held through a sweep.
  std::mutex mutex_;        // Guards all below.
  std::condition_variable swept_;
  std::multimap<fs::path, Lease*> leases_;   // The ready ones, by key folder.
  std::set<fs::path> handed_out_;            // Copies.
  std::map<uint64_t, fs::path> held_files_;  // The lock file of each Hold, by its number.
  bool sweeping_ = false;
  bool sweep_due_ = false;
  bool over_size_ = false;
  std::map<fs::path, uint64_t> measured_;
  Clock::time_point measured_at_ = Clock::now();
  std::jthread mark_refresher_;
};

}  // namespace rayenv::agent
