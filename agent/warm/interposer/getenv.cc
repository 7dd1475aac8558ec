// Logs the variables that compiled code reads, so that workers share a template only if those
// variables match. A record is 'v', the caller's address in 16 hexadecimal digits, and the name.
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "agent/warm/interposer/log.h"

namespace rayenv::interposer {
namespace {

char* read_variable(std::string_view name, const void* caller) {
  if (name.empty() || environ == nullptr) return nullptr;
  // Ray reads hundreds of RAY_ variables, and every template depends on all but the job id anyway.
  if (!name.starts_with("RAY_") || name == "RAY_JOB_ID") {
    std::array<char, 17> prefix{'v'};
    auto address = reinterpret_cast<uintptr_t>(caller);
    for (size_t at = 16; at > 0; --at, address >>= 4) prefix[at] = "0123456789abcdef"[address & 15];
    log_record({prefix.data(), prefix.size()}, name);
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, name.data(), name.size()) == 0 && (*entry)[name.size()] == '=') {
      return *entry + name.size() + 1;
    }
  }
  return nullptr;
}

}  // namespace

extern "C" char* getenv(const char* name) noexcept {
  return read_variable(name, __builtin_return_address(0));
}

// The loader does not preload this library into a set-user-id program, so no check is needed.
extern "C" char* secure_getenv(const char* name) noexcept {
  return read_variable(name, __builtin_return_address(0));
}

}  // namespace rayenv::interposer
