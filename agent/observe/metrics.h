// What this host has counted, for /metrics. Any thread may add to it.
#pragma once

#include <map>
#include <string>

#include "agent/base/tasks.h"

namespace rayenv::agent::metrics {

enum class Setup { kReady, kFailed, kCancelled };
enum class Start { kWarm, kPlain, kFailed };

void time_setup(Setup outcome, Clock::duration time);
void count_start(Start kind);
// From the launcher's request to the worker's registration with the raylet.
void time_start(Start kind, Clock::duration time);
void count_store_request(bool is_hit);
// With 0, it only makes the plugin's series exist.
void count_plugin_failures(const std::string& plugin, int count = 1);
void count_oom_kill();

// What is looked up for each scrape.
struct Levels {
  std::map<std::string, size_t> envs = {{"building", 0}, {"ready", 0}};
  size_t workers = 0;
  uint64_t store_bytes = 0;
  uint64_t store_limit_bytes = 0;
};

// In Prometheus's text format.
std::string text(const Levels& levels);

}  // namespace rayenv::agent::metrics
