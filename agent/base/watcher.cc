#include "agent/base/watcher.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace rayenv::agent {

constexpr uint64_t kStop = 0;

Watcher::Watcher(Tasks& tasks)
    : tasks_(tasks), epoll_(::epoll_create1(EPOLL_CLOEXEC)), stop_(::eventfd(0, EFD_CLOEXEC)) {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = kStop}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, stop_.get(), &event) == 0) {
    thread_ = std::jthread([this] { loop(); });
  }
}

Watcher::~Watcher() { ::eventfd_write(stop_.get(), 1); }

Result<uint64_t> Watcher::when_readable(int fd, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  epoll_event event{.events = EPOLLIN, .data = {.u64 = ++last_}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return system_error("cannot watch a descriptor");
  }
  watches_.emplace(last_, Watch{fd, std::move(task)});
  return last_;
}

void Watcher::cancel(uint64_t watch) { take(watch); }

std::function<void()> Watcher::take(uint64_t watch) {
  const std::lock_guard lock(mutex_);
  auto node = watches_.extract(watch);
  if (!node) return nullptr;
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, node.mapped().fd, nullptr);
  return std::move(node.mapped().task);
}

void Watcher::loop() {
  while (true) {
    epoll_event event{};
    if (::epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    if (event.data.u64 == kStop) return;
    if (auto task = take(event.data.u64)) tasks_.post(std::move(task));
  }
}

}  // namespace rayenv::agent
