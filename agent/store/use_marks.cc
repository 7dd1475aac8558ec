#include "agent/store/use_marks.h"

#include <sys/utsname.h>

#include <csignal>
#include <rayenv/text.hpp>

#include "agent/base/digest.h"
#include "agent/base/folders.h"

namespace rayenv::agent {
namespace {

// The lifetime allows for clock skew between machines, and for a machine that stalls.
constexpr auto kMarkLifetime = std::chrono::hours(2);

const std::string& this_machine() {
  static const std::string kMachine = [] {
    utsname names{};
    ::uname(&names);
    return digest(names.nodename + read_file("/proc/sys/kernel/random/boot_id").value_or(""));
  }();
  return kMachine;
}

bool is_live_mark(const fs::path& mark, const std::string& machine, const std::string& pid) {
  struct stat info {};
  if (::lstat(mark.c_str(), &info) != 0) return false;
  if (std::chrono::seconds(std::time(nullptr) - info.st_mtime) > kMarkLifetime) return false;
  return machine != this_machine() ||
         ::kill(static_cast<pid_t>(std::strtol(pid.c_str(), nullptr, 10)), 0) == 0;
}

}  // namespace

fs::path set_use_mark(const fs::path& lock_file, uint64_t number) {
  fs::path mark =
      join({lock_file, this_machine(), std::to_string(::getpid()), std::to_string(number)}, ".");
  // Refresh the mark if it exists. If a full disk prevents the mark, only the lock protects the
  // file.
  if (::symlink("in-use", mark.c_str()) != 0) {
    ::utimensat(AT_FDCWD, mark.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }
  return mark;
}

bool has_use_mark(const fs::path& lock_file) {
  const auto prefix = lock_file.native() + ".";
  bool found = false;
  for (const auto& file : list_folder(lock_file.parent_path())) {
    if (!file.native().starts_with(prefix)) continue;
    const auto parts = split(file.native().substr(prefix.size()), '.');
    if (parts.size() == 3 && is_live_mark(file, parts[0], parts[1])) {
      // Ignore this machine's marks: here the lock itself shows use, and a pid may have been
      // reused.
      found = found || parts[0] != this_machine();
    } else {
      ::unlink(file.c_str());
    }
  }
  return found;
}

}  // namespace rayenv::agent
