// The store holds folders that are built once for each key, and shared by all of a user's agents.
#pragma once

#include <memory>
#include <set>

#include "agent/base/tasks.h"
#include "agent/handover/supervisor_link.h"
#include "agent/store/hasher.h"
#include "agent/store/upkeep.h"

namespace rayenv::agent {

inline constexpr const char* kSavedHolds = "hold/";

// A copy is built at its final path, since a virtualenv embeds its path, and no other caller gets
// the copy until it is published. The first time that this Store hands out a copy, it checks that
// the copy is unmodified, and otherwise builds a new copy. After that, the node's jobs share the
// copy without checks, as they do under Ray's agent.
class Store {
 public:
  struct Request {
    std::string owner;  // The top-level folder, usually the plugin's name.
    std::string key;
    std::string label = {};    // Shown in listings, so it must hold no secret.
    std::string version = {};  // A copy of another version is replaced.
    std::string realm = {};    // Equal keys in different realms name different entries.
    // Replaces even a stored copy of this version, unless this Store holds that copy now.
    bool reuse_only_if_held = false;
    bool may_build = true;           // If false, a missing entry gives RAYENV_NOT_FOUND.
    bool is_prepared = false;        // See Record.
    bool must_be_unchanged = false;  // Checks even a copy that this Store has handed out.
    bool has_evict_hook = false;
    std::function<void(const std::string&)> on_damage = {};
  };

  // Protects a copy or a shelf from eviction.
  struct Hold;

  // One caller's use of an entry. If a builder's lease is destroyed before it is published, its
  // folder is removed and the next waiting caller builds the entry.
  class Lease {
   public:
    Lease(Store& store, KeyFolder key);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    fs::path path() const { return key_.content(record_.copy); }
    const std::string& version() const { return record_.version; }
    bool ready() const { return !build_lock_; }
    Status publish();
    // For a builder: sets the version to record, in place of the request's version.
    void set_version(std::string version) { record_.version = std::move(version); }
    // For a builder: returns the path of the intact copy of an earlier version, or "".
    fs::path previous() const { return previous_ ? key_.content(previous_->copy) : ""; }
    std::string previous_version() const { return previous_.value_or(Record()).version; }
    // Uses the earlier copy instead of building, and records this lease's version for that copy.
    Status keep_previous();
    // Ensures that the earlier copy is never handed out again, even if this build fails.
    void retire_previous();
    // Retires and releases a published copy that has turned out to be unusable.
    void withdraw();
    // Returns the hold on the copy, for work that outlasts the lease.
    std::shared_ptr<Hold> hold() const { return hold_; }

   private:
    friend class Store;

    Status take(Record record);
    void mark_ready();

    Store& store_;
    const KeyFolder key_;
    Record record_;
    std::optional<Record> previous_;
    std::optional<FileLock> build_lock_;  // Held while the entry is being built.
    std::shared_ptr<Hold> hold_;
  };

  struct Shelf {
    fs::path path;
    std::shared_ptr<Hold> hold;
  };

  // `before_eviction` runs with only the evicted entry's lock held. `supervisor` keeps a duplicate
  // of each hold's descriptor, so that held entries stay held if this process dies.
  Store(fs::path root, StoreSizes sizes, Tasks& tasks, EvictHook before_eviction,
        SupervisorLink* supervisor = nullptr);

  // Waits while another caller builds or evicts this key. If the returned lease is not ready, the
  // caller must build the entry.
  Result<std::unique_ptr<Lease>> open(const Request& request, const std::stop_token& stop);
  // Returns the key's copy, of any version, if this Store has handed that copy out before.
  // Otherwise returns null.
  std::unique_ptr<Lease> open_used(Request request);
  // Opens a copy that the previous host held, without checking the copy for writes.
  Result<std::unique_ptr<Lease>> reopen(const fs::path& copy, const std::string& version);
  // See rayenv_ext_store.
  Result<Shelf> open_shelf(const std::string& owner);
  // See RAYENV_FACT_NODE_CLUSTER_NUMBER. This Store holds the number until it stops.
  Result<size_t> cluster_number(const std::string& cluster);

  // Schedules a sweep, which evicts entries until the store fits its size limit.
  void sweep();
  // Returns the size in bytes of each entry and shelf item at the last sweep. Other processes may
  // use the store too, so this schedules a new sweep if the sizes are old.
  std::map<fs::path, uint64_t> measured_sizes();
  uint64_t limit_bytes() const { return sizes_.total_bytes(); }
  // Gives a pending sweep a short time to finish, without its pause, and then stops sweeping.
  // Also hashes the entries that have no hashes yet.
  void stop();

 private:
  Result<std::shared_ptr<Hold>> hold(const fs::path& file, std::optional<KeyFolder> key);
  KeyFolder folder_of(const Request& request) const;
  bool share_held_copy(Lease& lease, const Request& request);
  Status check_copy(const KeyFolder& key, const std::string& copy, bool even_if_checked);
  void keep_marks_fresh(const std::stop_token& stop);
  // Schedules a sweep. If the store is nearly full, also evicts before returning, as Ray's agent
  // does after a setup, so that consecutive setups cannot fill the disk between sweeps.
  void make_room();
  void sweep_now();
  void keep_sweeping();

  const fs::path root_;
  const StoreSizes sizes_;
  Tasks& tasks_;
  const EvictHook before_eviction_;
  SupervisorLink* const supervisor_;
  std::atomic<uint64_t> last_hold_ = 0;
  Hasher hasher_;
  std::stop_source skip_pause_;
  std::stop_source stop_;
  std::mutex number_mutex_;  // Guards number_hold_ and number_.
  std::shared_ptr<Hold> number_hold_;
  size_t number_ = 0;
  std::mutex sweep_mutex_;  // Held during a sweep.
  std::mutex mutex_;        // Guards all members below.
  std::condition_variable swept_;
  std::multimap<fs::path, Lease*> leases_;   // The leases that are ready, by key folder.
  std::set<fs::path> handed_out_;            // The copies that this Store has handed out.
  std::map<uint64_t, fs::path> held_files_;  // The lock file of each Hold, by its number.
  bool sweeping_ = false;
  bool sweep_due_ = false;
  bool over_size_ = false;
  std::map<fs::path, uint64_t> measured_;
  Clock::time_point measured_at_ = Clock::now();
  std::jthread mark_refresher_;
};

}  // namespace rayenv::agent
