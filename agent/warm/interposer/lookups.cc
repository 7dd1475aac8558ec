// Logs what preloads learn from outside the process without opening a file. A record is a letter
// and then a path: 's' for a file's status or a new folder, and 'l' for a folder's listing. The
// record 'n' stands for any network connection.
//
// libc's headers are left out, and libc's names are used only as symbols, since the headers declare
// these functions differently in each version.
#include "agent/warm/interposer/log.h"
#include "agent/warm/interposer/next.h"

namespace rayenv::interposer {
namespace {

std::atomic<bool> is_logging_lookups{false};

void log_lookup(const char* kind, const char* path) {
  if (path != nullptr && is_logging_lookups.load(std::memory_order_relaxed)) log_record(kind, path);
}

}  // namespace

extern "C" void rayenv_log_lookups(bool is_on) { is_logging_lookups = is_on; }

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
// Defines libc's function `name`, which logs `path` and then calls libc's own. libc's function is
// found as this library loads, since the search takes the dynamic loader's lock.
#define RAYENV_LOGGED(Return, name, kind, path, parameters, arguments)                    \
  extern "C" Return logged_##name parameters __asm__(#name);                              \
  static std::atomic<decltype(&logged_##name)> next_##name;                               \
  [[gnu::constructor]] static void find_##name() { next_definition(#name, next_##name); } \
  extern "C" Return logged_##name parameters {                                            \
    log_lookup(kind, path);                                                               \
    return next_definition(#name, next_##name) arguments;                                 \
  }

RAYENV_LOGGED(int, stat, "s", path, (const char* path, void* out), (path, out))
RAYENV_LOGGED(int, stat64, "s", path, (const char* path, void* out), (path, out))
RAYENV_LOGGED(int, lstat, "s", path, (const char* path, void* out), (path, out))
RAYENV_LOGGED(int, lstat64, "s", path, (const char* path, void* out), (path, out))
// A Python that was built for a glibc before 2.33 calls these two instead.
RAYENV_LOGGED(int, __xstat64, "s", path, (int abi, const char* path, void* out), (abi, path, out))
RAYENV_LOGGED(int, __lxstat64, "s", path, (int abi, const char* path, void* out), (abi, path, out))
RAYENV_LOGGED(int, access, "s", path, (const char* path, int mode), (path, mode))
RAYENV_LOGGED(int, mkdir, "s", path, (const char* path, unsigned mode), (path, mode))
RAYENV_LOGGED(void*, opendir, "l", path, (const char* path), (path))
RAYENV_LOGGED(int, connect, "n", "", (int fd, const void* to, unsigned size), (fd, to, size))
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

}  // namespace rayenv::interposer
