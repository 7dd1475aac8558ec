#include "agent/observe/usage.h"

#include <rayenv/value.hpp>

#include "agent/base/process_table.h"

namespace rayenv::agent {

constexpr size_t kSamplesKept = 90;

void Usage::sample(pid_t pid, const std::string& published) {
  const auto process = Process::read(pid);
  if (!process) return;
  const auto given = Json::parse(published, nullptr, false);
  const auto has = [&](const char* key) { return given.contains(key) && given[key].is_number(); };
  const auto number = [&](const char* key, double fallback) {
    return has(key) ? given[key].get<double>() : fallback;
  };
  const Counter now{Clock::now(), number("cpu_seconds", process->cpu_seconds), has("cpu_seconds")};
  std::optional<double> cpus;
  if (last_ && last_->is_published == now.is_published) {
    cpus = std::max(0.0, now.cpu_seconds - last_->cpu_seconds) / in_seconds(now.time - last_->time);
  }
  last_ = now;
  if (samples_.size() == kSamplesKept) samples_.erase(samples_.begin());
  samples_.push_back(
      {unix_time(), cpus, number("memory_bytes", static_cast<double>(process->resident_bytes))});
  cpu_limit_ = number("cpu_limit", 0);
  memory_limit_bytes_ = number("memory_limit_bytes", 0);
}

}  // namespace rayenv::agent
