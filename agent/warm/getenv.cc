// rayenv-getenv.so, which a template has in LD_PRELOAD. It notes the variables that compiled code
// reads, so that workers share a template only if they agree on those.
//
// It is loaded into users' interpreters, and so needs nothing but libc.
#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

// "=NAME=NAME=". Threads append without a lock, since a fork could copy one that is held.
std::array<char, 65536> names{'='};
std::atomic<size_t> used{1};
std::atomic<bool> tracing{true};

void note(const char* name, size_t size) {
  if (std::strncmp(name, "RAY_", 4) == 0) return;  // There are hundreds, and all count anyway.
  const size_t end = used < names.size() ? used.load() : names.size();
  for (size_t at = 0; at + size + 1 < end; ++at) {
    if (names[at] == '=' && names[at + size + 1] == '=' &&
        std::memcmp(&names[at + 1], name, size) == 0) {
      return;
    }
  }
  const size_t place = used.fetch_add(size + 1);
  if (place + size + 1 >= names.size()) return;
  std::memcpy(&names[place], name, size);
  names[place + size] = '=';
}

// Its fields from the third on.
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

extern "C" {

char* getenv(const char* name) noexcept {
  const size_t size = std::strlen(name);
  if (size == 0 || environ == nullptr) return nullptr;
  if (tracing.load(std::memory_order_relaxed)) note(name, size);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, name, size) == 0 && (*entry)[size] == '=') return *entry + size + 1;
  }
  return nullptr;
}

// The loader gives a set-user-id program no such library, so there is nothing more to check.
char* secure_getenv(const char* name) noexcept { return getenv(name); }

// The names so far, between '='. "*" if there were too many.
const char* rayenv_take_reads(bool stop) {
  if (stop) tracing = false;
  return used < names.size() ? names.data() : "*";
}

// Has /proc/self/environ show these entries in place of the template's. False if the kernel will
// not.
bool rayenv_show_environ(const char* entries, size_t size) {
  std::array<uint64_t, 52> stat{};
  if (!read_own_stat(stat)) return false;
  void* copy = std::malloc(size);  // It has to last as long as the process.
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

}  // extern "C"
