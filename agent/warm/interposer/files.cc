// Logs the files that a template opens, so that it is replaced when one that it read changes.
// A record is 'r' for reading or 'w' for writing, and then the path.
//
// libc's <fcntl.h> and <stdio.h> are left out, since they may define these functions inline.
#include <linux/fcntl.h>

#include <cstdarg>
#include <cstring>

#include "agent/warm/interposer/log.h"
#include "agent/warm/interposer/next.h"

namespace rayenv::interposer {
namespace {

void log_file(const char* path, bool is_read_only) {
  // Python checks bytecode against its source file, and the template lists source files separately.
  if (path == nullptr || std::strstr(path, "__pycache__/") != nullptr) return;
  log_record(is_read_only ? "r" : "w", path);
}

int open_file(const char* path, int flags, std::va_list more) {
  static std::atomic<int (*)(const char*, int, ...)> next;
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  log_file(path, (flags & O_ACCMODE) == O_RDONLY);
  return next_definition("open64", next)(path, flags, has_mode ? va_arg(more, unsigned) : 0);
}

}  // namespace

// On 64-bit Linux, open64 is the same as open, and fopen64 is the same as fopen.
extern "C" {

int open(const char* path, int flags, ...) {
  std::va_list more;
  va_start(more, flags);
  const int descriptor = open_file(path, flags, more);
  va_end(more);
  return descriptor;
}
[[gnu::alias("open")]] int open64(const char* path, int flags, ...);

// A C++ header may declare libc's fopen, so these functions use libc's names only as symbols.
void* logged_fopen(const char* path, const char* mode) __asm__("fopen");
void* logged_fopen(const char* path, const char* mode) {
  static std::atomic<void* (*)(const char*, const char*)> next;
  log_file(path, mode[0] == 'r' && std::strchr(mode, '+') == nullptr);
  return next_definition("fopen64", next)(path, mode);
}
[[gnu::alias("fopen")]] void* logged_fopen64(const char* path, const char* mode) __asm__("fopen64");

}  // extern "C"

}  // namespace rayenv::interposer
