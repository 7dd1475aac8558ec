// Waits on many descriptors with one thread.
#pragma once

#include <map>
#include <rayenv/files.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

class Watcher {
 public:
  explicit Watcher(Tasks& tasks);
  ~Watcher();

  // Posts `task` once, when `fd` becomes readable. The descriptor must stay open until then, or
  // until cancel is called with the returned number.
  Result<uint64_t> when_readable(int fd, std::function<void()> task);
  void cancel(uint64_t watch);

 private:
  struct Watch {
    int fd;
    std::function<void()> task;
  };

  std::function<void()> take(uint64_t watch);
  void loop();

  Tasks& tasks_;
  UniqueFd epoll_;
  UniqueFd stop_;
  std::mutex mutex_;  // Guards watches_ and last_.
  std::map<uint64_t, Watch> watches_;
  uint64_t last_ = 0;
  std::jthread thread_;
};

}  // namespace rayenv::agent
