// Lets a forked worker show its own variables in /proc/PID/environ, as a new process would.
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace rayenv::interposer {
namespace {

// Reads the numbers of /proc/self/stat, from the third field on. Fields count from 1.
bool read_own_stat(std::array<uint64_t, 52>& fields) {
  std::array<char, 2048> text{};
  const int file = ::open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const auto size = ::read(file, text.data(), text.size() - 1);
  ::close(file);
  const char* place = size > 0 ? std::strrchr(text.data(), ')') : nullptr;
  for (size_t number = 3; number < fields.size(); ++number) {
    place = place == nullptr ? nullptr : std::strchr(place + 1, ' ');
    if (place == nullptr) return false;
    fields[number] = std::strtoull(place, nullptr, 10);
  }
  return true;
}

}  // namespace

// Makes /proc/self/environ show `entries` in place of the template's variables. Returns false if
// the kernel refuses.
extern "C" bool rayenv_show_environ(const char* entries, size_t size) {
  std::array<uint64_t, 52> stat{};
  if (!read_own_stat(stat)) return false;
  void* copy = std::malloc(size);  // The copy has to last as long as the process.
  if (copy == nullptr) return false;
  const auto start = reinterpret_cast<uint64_t>(std::memcpy(copy, entries, size));
  prctl_mm_map map{.start_code = stat[26],
                   .end_code = stat[27],
                   .start_data = stat[45],
                   .end_data = stat[46],
                   .start_brk = stat[47],
                   .brk = reinterpret_cast<uint64_t>(::sbrk(0)),
                   .start_stack = stat[28],
                   .arg_start = stat[48],
                   .arg_end = stat[49],
                   .env_start = start,
                   .env_end = start + size,
                   .auxv = nullptr,
                   .auxv_size = 0,
                   .exe_fd = UINT32_MAX};
  if (::prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof(map), 0) == 0) return true;
  std::free(copy);
  return false;
}

}  // namespace rayenv::interposer
