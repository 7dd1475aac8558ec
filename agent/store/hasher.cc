#include "agent/store/hasher.h"

#include "agent/store/manifest.h"

namespace rayenv::agent {

constexpr auto kHashDelay = std::chrono::seconds(5);

void Hasher::add(const fs::path& folder, const fs::path& manifest) {
  const std::lock_guard lock(mutex_);
  waiting_.emplace_back(folder, manifest, Clock::now() + kHashDelay);
  added_.notify_one();
}

void Hasher::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
    const auto [folder, manifest, due] = waiting_.front();
    waiting_.pop_front();
    added_.wait_until(lock, stop, due, [] { return false; });
    lock.unlock();
    (void)add_hashes(folder, manifest);  // This fails if the entry has been evicted.
    lock.lock();
  }
}

}  // namespace rayenv::agent
