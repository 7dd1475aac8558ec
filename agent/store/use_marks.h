// Shows other machines what this process uses in a store that they share.
//
// On GPFS, and on some Lustre and NFS mounts, flock excludes only the processes of one machine. So
// whoever takes a shared lock also leaves a mark beside the lock file, and keeps the mark's time
// fresh. A mark is a symbolic link, which takes no block of the disk. It is named
// LOCK_FILE.MACHINE.PID.NUMBER.
#pragma once

#include <chrono>
#include <rayenv/files.hpp>

namespace rayenv::agent {

inline constexpr auto kRefreshMarksEvery = std::chrono::minutes(5);

// Creates a mark for `lock_file`, or refreshes it, and returns its path. `number` tells one
// process's marks apart.
fs::path set_use_mark(const fs::path& lock_file, uint64_t number);

// Returns whether another machine still has a mark on `lock_file`. Removes expired marks.
bool has_use_mark(const fs::path& lock_file);

}  // namespace rayenv::agent
