// Adds the hashes to the manifests of new store entries. Hashing reads every file, which would slow
// the start of an entry's first workers, so it begins a few seconds after the entry's build.
#pragma once

#include <rayenv/files.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

class Hasher {
 public:
  void add(const fs::path& folder, const fs::path& manifest);
  // Hashes the waiting entries now, and ends the thread.
  void finish() { thread_ = {}; }

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;  // Guards waiting_.
  std::condition_variable_any added_;
  std::deque<std::tuple<fs::path, fs::path, Clock::time_point>> waiting_;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace rayenv::agent
