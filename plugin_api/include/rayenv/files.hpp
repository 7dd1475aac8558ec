// An owned file descriptor, and whole-file reads and writes whose errors include errno's text.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <rayenv/result.hpp>

namespace rayenv {

namespace fs = std::filesystem;

class UniqueFd {
 public:
  explicit UniqueFd(int fd = -1) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    reset(std::exchange(other.fd_, -1));
    return *this;
  }
  ~UniqueFd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset(int fd = -1) {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_;
};

// Returns false, with errno set, if not all of `data` was written.
inline bool write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const auto count = ::write(fd, data.data(), data.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) data.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

inline Result<std::string> read_file(const fs::path& path) {
  const auto action = "cannot read " + path.string();
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return system_error(action);
  std::string text;
  std::array<char, 16384> buffer;
  while (const auto count = ::read(fd.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) return system_error(action);
    if (count > 0) text.append(buffer.data(), static_cast<size_t>(count));
  }
  return text;
}

// Creates or overwrites a file. A new file gets `mode`, less the umask.
inline Status write_file(const fs::path& path, std::string_view data, mode_t mode = 0600) {
  const auto action = "cannot write " + path.string();
  const UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
  if (!fd || !write_all(fd.get(), data)) return system_error(action);
  return {};
}

}  // namespace rayenv
