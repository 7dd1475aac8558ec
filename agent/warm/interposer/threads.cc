// Holds each new thread back until the thread that creates it has left pthread_create.
//
// Ray (2.54 to 2.61) needs this. As a worker exits, Ray constructs OpenCensus's DeltaProducer,
// which starts a thread and only then initializes the mutex that the thread locks 100 ms later.
// The new thread often takes its creator's CPU, inside pthread_create. A worker runs at nice 15,
// so where workers start and exit in quick succession, the creator can wait for longer than that.
// The thread then locks uninitialized memory, and the worker aborts with "Mutex corrupt".
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "agent/warm/interposer/next.h"

namespace rayenv::interposer {
namespace {

enum class Stage { kUnused, kCreating, kCreated };

struct ThreadStart {
  std::atomic<Stage> stage;
  void* (*function)(void*);
  void* argument;
};

// Not on the heap, since a thread's first call to free() would give it a malloc arena.
std::array<ThreadStart, 256> thread_starts;

ThreadStart* claim_thread_start() {
  for (auto& start : thread_starts) {
    auto expected = Stage::kUnused;
    if (start.stage.compare_exchange_strong(expected, Stage::kCreating)) return &start;
  }
  return nullptr;
}

void* run_once_created(void* claimed) {
  auto& start = *static_cast<ThreadStart*>(claimed);
  // This thread polls, because a wake-up would be one more chance to take the creator's CPU.
  const timespec pause{.tv_sec = 0, .tv_nsec = 20'000};
  while (start.stage != Stage::kCreated) ::syscall(SYS_nanosleep, &pause, nullptr);
  auto* const function = start.function;
  auto* const argument = start.argument;
  start.stage = Stage::kUnused;
  return function(argument);
}

}  // namespace

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*function)(void*), void* argument) noexcept {
  static std::atomic<int (*)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)> next;
  auto* const create = next_definition("pthread_create", next);
  auto* const start = claim_thread_start();
  if (start == nullptr) return create(thread, attributes, function, argument);
  start->function = function;
  start->argument = argument;
  const int problem = create(thread, attributes, run_once_created, start);
  start->stage = problem == 0 ? Stage::kCreated : Stage::kUnused;
  return problem;
}

}  // namespace rayenv::interposer
