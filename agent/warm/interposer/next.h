#pragma once

#include <dlfcn.h>

#include <atomic>

namespace rayenv::interposer {

// Returns the function that callers would reach without this library. `cache` starts as null.
template <class Function>
Function* next_definition(const char* name, std::atomic<Function*>& cache) {
  if (cache == nullptr) cache = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
  return cache;
}

}  // namespace rayenv::interposer
