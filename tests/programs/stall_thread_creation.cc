// A library for LD_PRELOAD. It simulates a busy machine, on which a thread that has created
// another thread may wait a long time for the CPU before pthread_create returns.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace {
std::atomic<bool> stalls_next{false};
}

// The main thread's next pthread_create returns 300 ms late.
extern "C" void stall_next_thread_creation() { stalls_next = true; }

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*function)(void*), void* argument) noexcept {
  const auto create = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, __func__));
  const int problem = create(thread, attributes, function, argument);
  if (gettid() == getpid() && stalls_next.exchange(false)) usleep(300'000);
  return problem;
}
