// The store's layout on disk. Each key has a folder, and each build of the key is a "copy" in that
// folder. docs/store.md describes the format.
#pragma once

#include "agent/store/lock.h"

namespace rayenv::agent {

// Each version of the format has its own folder.
inline fs::path store_root(const fs::path& cache) { return cache / "store/v1"; }

// An owner's folder holds one folder for each key, plus the shelf and the shelf's lock file.
inline constexpr const char* kShelf = "shelf";
inline constexpr const char* kShelfLock = "shelf.lock";
// The owner of the host's downloads. This name cannot clash, since no plugin's name has a '-'.
inline constexpr const char* kDownloadsOwner = "remote-files";
// The archives that the host unpacks for a plugin are in a folder named PLUGIN plus this suffix.
inline constexpr std::string_view kFetchedSuffix = "-fetched";

// A key's record names the key's current copy, and shows that this copy is complete.
struct Record {
  std::string copy;
  std::string version;
  std::string label;
  std::optional<std::string> key;  // Stored only for an evict hook, since it may hold a secret.
  // Prepared entries are evicted last. A record that lacks this field, as those of release 0.1.0
  // do, counts as prepared.
  bool is_prepared = false;
};

// One key's folder. Changing anything in it needs an exclusive lock on lock_file().
class KeyFolder {
 public:
  explicit KeyFolder(fs::path path) : path_(std::move(path)) {}

  const fs::path& path() const { return path_; }
  fs::path lock_file() const { return path_ / "lock"; }
  // The modification time of this file is the key's last use.
  fs::path record_file() const { return path_ / "record"; }
  fs::path content(const std::string& copy) const { return path_ / copy; }
  fs::path manifest(const std::string& copy) const { return path_ / (copy + ".files"); }
  // Each user of a copy has a shared lock on this file.
  fs::path hold_file(const std::string& copy) const { return path_ / (copy + ".hold"); }

  // Returns nullopt if the record is missing or damaged.
  std::optional<Record> read_record() const;
  Status write_record(const Record& record) const;
  void mark_used() const;
  // Removes the record, so that no existing copy is handed out again.
  void retire() const;

  bool is_held(const std::string& copy) const;
  // Removes every copy except the current copy and the copies that are held. If no copy is left,
  // also removes the key's folder and its lock file.
  void tidy() const;

 private:
  fs::path path_;
};

// Returns a random name, so that a new copy is never mistaken for an earlier copy.
std::string new_copy_name();

}  // namespace rayenv::agent
