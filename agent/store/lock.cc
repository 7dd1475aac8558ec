#include "agent/store/lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "agent/base/tasks.h"
#include "agent/store/use_marks.h"

namespace rayenv::agent {

using namespace std::chrono_literals;

Result<FileLock> FileLock::attempt(const fs::path& file, Kind kind) {
  UniqueFd fd(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!fd) return system_error("cannot write " + file.string());
  if (::flock(fd.get(), (kind == Kind::kShared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK || errno == EINTR) return Status(RAYENV_NOT_FOUND, "it is taken");
    return system_error("cannot lock " + file.string())
        .hint("set RAYENV_CACHE_DIR to a folder on a local disk");
  }
  struct stat locked {};
  struct stat named {};
  if (::fstat(fd.get(), &locked) != 0 || ::stat(file.c_str(), &named) != 0 ||
      locked.st_ino != named.st_ino) {
    return Status(RAYENV_NOT_FOUND, "its last holder removed it");
  }
  return FileLock(std::move(fd));
}

Result<FileLock> FileLock::take(const fs::path& file, Kind kind, const std::stop_token& stop) {
  // Poll, because a blocking flock cannot be cancelled.
  for (auto pause = 1ms;; pause = std::min(pause * 2, 20ms)) {
    std::error_code problem;
    fs::create_directories(file.parent_path(), problem);
    // ENOENT and EEXIST can both mean that the folder was being removed.
    if (problem && problem.value() != ENOENT && problem.value() != EEXIST) {
      return system_error("cannot make the folder " + file.parent_path().string(), problem.value());
    }
    auto lock = attempt(file, kind);
    if (lock.status().code() != RAYENV_NOT_FOUND) return lock;
    if (!sleep_for(pause, stop)) {
      return Status(RAYENV_CANCELLED, "cancelled while waiting for another setup's build");
    }
  }
}

std::optional<FileLock> FileLock::take_if_free(const fs::path& file) {
  auto lock = attempt(file, Kind::kExclusive);
  return lock.ok() ? std::optional(std::move(*lock)) : std::nullopt;
}

std::optional<FileLock> FileLock::take_if_unused(const fs::path& file) {
  return has_use_mark(file) ? std::nullopt : take_if_free(file);
}

FileLock& FileLock::operator=(FileLock&& other) noexcept {
  std::swap(fd_, other.fd_);
  return *this;
}

FileLock::~FileLock() {
  // Unlock explicitly. Closing does not release the lock while a child process, between its fork
  // and its exec, also has the descriptor.
  if (fd_) ::flock(fd_.get(), LOCK_UN);
}

}  // namespace rayenv::agent
