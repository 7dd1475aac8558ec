#include "agent/observe/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace rayenv::agent::metrics {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;

class Series {
 private:
  prometheus::Registry registry_;

  Family<Counter>& counter(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
  }
  Family<Histogram>& histogram(const std::string& name, const std::string& help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_);
  }

 public:
  Series() {
    const Histogram::BucketBoundaries seconds{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
                                              2.5,   5,    10,    30,   60,  180,  600};
    auto& setups = histogram("rayenv_setup_seconds", "Time of each attempt to set up an env.");
    for (const char* outcome : {"ready", "failed", "cancelled"}) {
      setup_times.push_back(&setups.Add({{"outcome", outcome}}, seconds));
    }
    auto& counts = counter("rayenv_worker_starts_total", "Workers that the raylet asked for.");
    for (const char* kind : {"warm", "plain", "failed"}) {
      starts.push_back(&counts.Add({{"start", kind}}));
    }
    auto& times = histogram("rayenv_worker_start_seconds", "Time until a worker has registered.");
    for (const char* kind : {"warm", "plain"}) {
      start_times.push_back(&times.Add({{"start", kind}}, seconds));
    }
  }

  std::vector<prometheus::MetricFamily> collect() const { return registry_.Collect(); }

  // These three vectors are indexed by the Setup or Start enum.
  std::vector<Histogram*> setup_times;
  std::vector<Counter*> starts;
  std::vector<Histogram*> start_times;
  Counter& hits = counter("rayenv_store_hits_total", "Store entries that were reused.").Add({});
  Counter& misses =
      counter("rayenv_store_misses_total", "Store requests that found no reusable entry.").Add({});
  Counter& oom_kills = counter("rayenv_oom_kills_total", "Kills for lack of memory.").Add({});
  Family<Counter>& failures = counter("rayenv_plugin_failures_total", "Hooks that failed.");
};

Series& series() {
  static Series instance;
  return instance;
}

}  // namespace

void time_setup(Setup outcome, Clock::duration time) {
  series().setup_times.at(static_cast<size_t>(outcome))->Observe(in_seconds(time));
}

void count_start(Start kind) { series().starts.at(static_cast<size_t>(kind))->Increment(); }

void time_start(Start kind, Clock::duration time) {
  series().start_times.at(static_cast<size_t>(kind))->Observe(in_seconds(time));
}

void count_store_request(bool is_hit) { (is_hit ? series().hits : series().misses).Increment(); }

void count_plugin_failures(const std::string& plugin, int count) {
  series().failures.Add({{"plugin", plugin}}).Increment(count);
}

void count_oom_kill() { series().oom_kills.Increment(); }

std::string text(const Levels& levels) {
  prometheus::Registry now;
  const auto set = [&](const char* name, const char* help, uint64_t value,
                       const prometheus::Labels& labels = {}) {
    auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(now);
    family.Add(labels).Set(static_cast<double>(value));
  };
  for (const auto& [state, count] : levels.envs) {
    set("rayenv_environments", "Envs in use.", count, {{"state", state}});
  }
  set("rayenv_workers", "Live workers.", levels.workers);
  set("rayenv_store_size_bytes", "Disk that the store takes.", levels.store_bytes);
  set("rayenv_store_limit_bytes", "Store size above which entries are evicted.",
      levels.store_limit_bytes);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(series().collect()) + serializer.Serialize(now.Collect());
}

}  // namespace rayenv::agent::metrics
