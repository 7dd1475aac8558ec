#pragma once

#include <dlfcn.h>

#include <atomic>
#include <initializer_list>

namespace rayenv::interposer {

// Returns the function that callers would reach without this library. `cache` starts as null.
template <class Function>
Function* next_definition(const char* name, std::atomic<Function*>& cache) {
  if (cache == nullptr) cache = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
  // Some versions of glibc keep an outdated function only under its first version, which is the
  // first of these on x86-64 and the second on Arm.
  for (const char* version : {"GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (cache == nullptr) cache = reinterpret_cast<Function*>(::dlvsym(RTLD_NEXT, name, version));
  }
  return cache;
}

}  // namespace rayenv::interposer
