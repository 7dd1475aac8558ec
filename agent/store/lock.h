// File locks that work between threads and between processes, and are released when their process
// ends.
#pragma once

#include <rayenv/files.hpp>
#include <stop_token>

namespace rayenv::agent {

// Each lock uses a dedicated file, since NFS cannot lock a folder. The holder of an exclusive lock
// may remove that file.
class FileLock {
 public:
  enum class Kind { kShared, kExclusive };

  // Creates the file and its folder if needed, and waits for the lock.
  static Result<FileLock> take(const fs::path& file, Kind kind, const std::stop_token& stop);
  // Takes an exclusive lock without waiting. Returns nullopt if the file is already locked or its
  // folder is gone.
  static std::optional<FileLock> take_if_free(const fs::path& file);
  // Like take_if_free, but also returns nullopt if another machine has a use mark on the file.
  static std::optional<FileLock> take_if_unused(const fs::path& file);

  FileLock(FileLock&&) noexcept = default;
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

  const UniqueFd& fd() const { return fd_; }

 private:
  explicit FileLock(UniqueFd fd) : fd_(std::move(fd)) {}

  // Tries once to take the lock. RAYENV_NOT_FOUND means that another try may succeed.
  static Result<FileLock> attempt(const fs::path& file, Kind kind);

  UniqueFd fd_;
};

}  // namespace rayenv::agent
