// Locks that hold between threads and between processes, and end with their process.
#pragma once

#include <rayenv/files.hpp>
#include <stop_token>

namespace rayenv::agent {

// The lock is on a file of its own, since NFS locks no folder. An exclusive holder may remove it.
class FileLock {
 public:
  enum class Kind { kShared, kExclusive };

  // Makes the file and its folder if need be, and waits.
  static Result<FileLock> take(const fs::path& file, Kind kind, const std::stop_token& stop);
  // An exclusive lock, unless somebody has any or the folder is gone.
  static std::optional<FileLock> take_if_free(const fs::path& file);
  // The same, and also not while a process of another machine has a use mark on the file.
  static std::optional<FileLock> take_if_unused(const fs::path& file);

  FileLock(FileLock&&) noexcept = default;
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

  const UniqueFd& fd() const { return fd_; }

 private:
  explicit FileLock(UniqueFd fd) : fd_(std::move(fd)) {}

  // RAYENV_NOT_FOUND means that another try may succeed.
  static Result<FileLock> attempt(const fs::path& file, Kind kind);

  UniqueFd fd_;
};

}  // namespace rayenv::agent
