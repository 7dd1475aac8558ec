// This host's metrics, for /metrics. These functions are thread-safe.
#pragma once

#include <map>
#include <string>

#include "agent/base/tasks.h"

namespace rayenv::agent::metrics {

enum class Setup { kReady, kFailed, kCancelled };
enum class Start { kWarm, kPlain, kFailed };

void time_setup(Setup outcome, Clock::duration time);
void count_start(Start kind);
// Records the time from the launcher's request to the worker's registration with the raylet.
void time_start(Start kind, Clock::duration time);
void count_store_request(bool is_hit);
// A count of 0 only creates the plugin's series.
void count_plugin_failures(const std::string& plugin, int count = 1);
void count_oom_kill();

// The values of the gauges, which are looked up for each scrape.
struct Levels {
  std::map<std::string, size_t> envs = {{"building", 0}, {"ready", 0}};
  size_t workers = 0;
  uint64_t store_bytes = 0;
  uint64_t store_limit_bytes = 0;
};

// Returns all metrics in Prometheus's text format.
std::string text(const Levels& levels);

}  // namespace rayenv::agent::metrics
