#include "agent/warm/node_memory.h"

#include <rayenv/value.hpp>

namespace rayenv::agent {
namespace {

// The margin below Ray's threshold is what tasks may allocate before templates have ended.
constexpr double kMarginShare = 0.1;
constexpr double kLargestMarginBytes = 4.0 * (1 << 30);

// Returns the number after `name` at the start of a line, or 0.
uint64_t number_after(const std::string& text, const std::string& name) {
  const auto at = ("\n" + text).find("\n" + name);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size()], nullptr, 10);
}

struct CgroupFiles {
  const char* folder;
  const char* limit;
  const char* usage;
  std::string stat_prefix;
};

}  // namespace

NodeMemory NodeMemory::read(const fs::path& root) {
  const auto text_of = [&](const fs::path& file) { return read_file(root / file).value_or(""); };
  const auto machine = text_of("proc/meminfo");
  const auto total = number_after(machine, "MemTotal:") << 10;
  // Ray reads only the top cgroup, which in a container is the container's own.
  for (const auto& [name, limit_file, usage_file, prefix] :
       {CgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", ""},
        {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}}) {
    const fs::path folder = name;
    const auto limit = number_after(text_of(folder / limit_file), "");
    if (limit == 0 || limit >= total) continue;
    const auto usage = number_after(text_of(folder / usage_file), "");
    const auto stat = text_of(folder / "memory.stat");
    const auto cache =
        number_after(stat, prefix + "inactive_file ") + number_after(stat, prefix + "active_file ");
    return {limit, usage - std::min(usage, cache)};
  }
  return {total, total - (number_after(machine, "MemAvailable:") << 10)};
}

KillThreshold KillThreshold::read(const Environ& variables, const std::string& system_config) {
  const auto config = Json::parse(system_config, nullptr, false);
  const auto setting = [&](const std::string& name, double usual) {
    const auto value = config.contains(name)
                           ? config[name]
                           : Json::parse(lookup(variables, "RAY_" + name), nullptr, false);
    return value.is_number() ? value.get<double>() : usual;
  };
  const KillThreshold usual;
  return {setting("memory_usage_threshold", usual.share),
          setting("min_memory_free_bytes", usual.min_free_bytes)};
}

bool KillThreshold::is_near(const NodeMemory& memory) const {
  const auto total = static_cast<double>(memory.total_bytes);
  const auto threshold = std::max(total * share, min_free_bytes < 0 ? 0 : total - min_free_bytes);
  const auto margin = std::min(threshold * kMarginShare, kLargestMarginBytes);
  return static_cast<double>(memory.used_bytes) > threshold - margin;
}

}  // namespace rayenv::agent
