#include "agent/workers/start_failures.h"

namespace rayenv::agent {

using namespace std::chrono_literals;

constexpr int kMostInARow = 3;
constexpr auto kPastRayletTimeOut = 90s;

void StartFailures::add(const std::string& env_id, Clock::time_point began,
                        const std::string& cause) {
  if (env_id.empty()) return;
  const std::lock_guard lock(mutex_);
  drop_expired();
  auto& run = runs_[env_id];
  // Concurrent starts that fail, as on a busy node, count as one try.
  if (run.reported || began + 1s < run.last) return;
  ++run.count;
  run.cause = cause;
  run.last = Clock::now();
  // The record lasts long enough for the next try to fail in the same way.
  run.expiry = run.last + 2 * (run.last - began) + 10s;
}

void StartFailures::add_final(const std::string& env_id, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  drop_expired();
  runs_[env_id] = {kMostInARow, cause, Clock::now(), Clock::now() + kPastRayletTimeOut};
}

void StartFailures::clear(const std::string& env_id) {
  const std::lock_guard lock(mutex_);
  runs_.erase(env_id);
}

Status StartFailures::check(const std::string& env_id) {
  const std::lock_guard lock(mutex_);
  drop_expired();
  const auto found = runs_.find(env_id);
  if (found == runs_.end() || found->second.count < kMostInARow) return {};
  auto& run = found->second;
  // Requests fail for 2 s, not just once, since the raylet also sends requests that no task awaits.
  if (!std::exchange(run.reported, true)) run.expiry = Clock::now() + 2s;
  return error("this env's workers keep failing to start; the latest: " + run.cause);
}

void StartFailures::drop_expired() {
  std::erase_if(runs_, [now = Clock::now()](const auto& run) { return run.second.expiry < now; });
}

}  // namespace rayenv::agent
