// The store on disk. docs/store.md describes the format.
#pragma once

#include "agent/store/lock.h"

namespace rayenv::agent {

// A later format gets a folder of its own beside this one.
inline fs::path store_root(const fs::path& cache) { return cache / "store/v1"; }

// An owner's folder holds one folder for each key, and these two.
inline constexpr const char* kShelf = "shelf";
inline constexpr const char* kShelfLock = "shelf.lock";
// The owner of what the host downloads. No plugin's name has a '-'.
inline constexpr const char* kDownloadsOwner = "remote-files";
// Ends the name of the folder for the archives that the host unpacks for a plugin.
inline constexpr std::string_view kFetchedEnding = "-fetched";

// What says that a copy is whole, and is the one to hand out.
struct Record {
  std::string copy;
  std::string version;
  std::string label;
  std::optional<std::string> key;  // Kept only for an evict hook, since it may hold a secret.
  // Other entries are evicted first. A record that does not say, as release 0.1.0's, may be.
  bool is_prepared = false;
};

// One key's folder. Changing anything in it needs an exclusive lock on lock_file().
class KeyFolder {
 public:
  explicit KeyFolder(fs::path path) : path_(std::move(path)) {}

  const fs::path& path() const { return path_; }
  fs::path lock_file() const { return path_ / "lock"; }
  // Its time of change is the key's last use.
  fs::path record_file() const { return path_ / "record"; }
  fs::path content(const std::string& copy) const { return path_ / copy; }
  fs::path manifest(const std::string& copy) const { return path_ / (copy + ".files"); }
  // Whoever uses a copy has a shared lock on this.
  fs::path hold_file(const std::string& copy) const { return path_ / (copy + ".hold"); }

  // Nothing if there is none, or it is damaged.
  std::optional<Record> read_record() const;
  Status write_record(const Record& record) const;
  void mark_used() const;
  // No copy is handed out any more.
  void retire() const;

  bool is_held(const std::string& copy) const;
  // Removes all but the record's copy and those that are held. If that leaves none, the folder goes
  // too, and the lock with it.
  void tidy() const;

 private:
  fs::path path_;
};

// A name that no earlier copy had, so that nothing can mistake the new one for it.
std::string new_copy_name();

}  // namespace rayenv::agent
