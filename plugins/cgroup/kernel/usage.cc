#include "kernel/usage.h"

#include <sys/eventfd.h>

#include <rayenv/quantity.hpp>
#include <rayenv/value.hpp>

#include "kernel/node_processes.h"

namespace rayenv::cgroup {
namespace {

constexpr double kShortestSampleSeconds = 0.5;

double scaled(const Amount& amount, double unit) {
  return static_cast<double>(amount.value_or(0)) * unit;
}

Amount memory_number(const Group& group, const char* v2_file, const char* v1_file) {
  return to_number(group.read("memory", group.unified ? v2_file : v1_file));
}

std::string throttling(const Group& group) {
  Strings parts;
  const auto cpu = group.read("cpu", "cpu.stat");
  if (const auto periods = number_after(cpu, "nr_throttled").value_or(0); periods > 0) {
    const double seconds = group.unified ? scaled(number_after(cpu, "throttled_usec"), 1e-6)
                                         : scaled(number_after(cpu, "throttled_time"), 1e-9);
    parts.push_back("cpu " + format_number(seconds, 1) + " s (" + std::to_string(periods) + " of " +
                    std::to_string(number_after(cpu, "nr_periods").value_or(0)) + " periods)");
  }
  const auto events = group.read("memory", "memory.events");
  const auto reclaims =
      group.unified
          ? number_after(events, "high").value_or(0) + number_after(events, "max").value_or(0)
          : to_number(group.read("memory", "memory.failcnt")).value_or(0) +
                to_number(group.read("memory", "memory.memsw.failcnt")).value_or(0);
  if (reclaims > 0) parts.push_back("memory " + std::to_string(reclaims) + " times");
  if (const auto forks = refused_forks(group); forks > 0) {
    parts.push_back("pids " + std::to_string(forks) + " times");
  }
  return parts.empty() ? "never" : join(parts, ", ");
}

}  // namespace

HeldMemory HeldMemory::read(const Group& group) {
  const auto stat = group.read("memory", "memory.stat");
  const auto bytes = [&](const char* key) { return number_after(stat, key).value_or(0); };
  if (!group.unified) return {bytes("total_rss"), bytes("total_shmem")};
  return {bytes("anon") + bytes("kernel_stack") + bytes("pagetables") + bytes("slab_unreclaimable"),
          bytes("shmem")};
}

Amount current_memory_cap(const Group& group) {
  const auto lowest =
      std::min(memory_number(group, "memory.max", "memory.limit_in_bytes").value_or(UINT64_MAX),
               to_number(group.read("memory", "memory.high")).value_or(UINT64_MAX));
  // v1 shows a huge number when there is no cap.
  return lowest < uint64_t{1} << 62 ? Amount(lowest) : Amount();
}

uint64_t refused_forks(const Group& group) {
  return number_after(group.read("pids", "pids.events"), "max").value_or(0);
}

size_t runnable_threads(const fs::path& folder) {
  const auto v2_file = folder / "cgroup.threads";
  size_t count = 0;
  for (const auto& line :
       split(read_control(is_present(v2_file) ? v2_file : folder / "tasks"), '\n')) {
    const auto thread = static_cast<pid_t>(to_number(line).value_or(0));
    if (thread != ::gettid() && is_runnable(thread)) ++count;
  }
  for (const auto& child : subfolders(folder)) count += runnable_threads(child);
  return count;
}

bool may_have_hit_cap(const Group& group) {
  if (group.unified) return number_after(group.read("memory", "memory.events"), "oom") != 0U;
  return to_number(group.read("memory", "memory.failcnt")) != 0U ||
         to_number(group.read("memory", "memory.memsw.failcnt")).value_or(0) != 0;
}

std::string Meter::cpu_use(double seconds) {
  const auto now = Clock::now();
  const double elapsed = std::chrono::duration<double>(now - sampled_).count();
  const double cpus = (seconds - cpu_seconds_) / elapsed;
  if (elapsed >= kShortestSampleSeconds) {
    cpus_ = cpus;
    cpu_seconds_ = seconds;
    sampled_ = now;
  }
  return "cpu " + format_number(cpus_.value_or(cpus), 2) + " (" + format_number(seconds, 1) +
         " s in all)";
}

std::map<std::string, std::string> Meter::read(const Group& group, const Limits& limits) {
  Json numbers{{"cpu_limit", scaled(limits.cpu, 0.01)},
               {"memory_limit_bytes", limits.memory.value_or(limits.memory_high.value_or(0))}};
  Strings use;
  Strings peak;
  if (const auto ticks = group.unified ? number_after(group.read("cpu", "cpu.stat"), "usage_usec")
                                       : to_number(group.read("cpuacct", "cpuacct.usage"))) {
    const double seconds = scaled(ticks, group.unified ? 1e-6 : 1e-9);
    numbers["cpu_seconds"] = seconds;
    use.push_back(cpu_use(seconds));
  }
  if (const auto bytes = memory_number(group, "memory.current", "memory.usage_in_bytes")) {
    const auto kept = memory_number(group, "memory.peak", "memory.max_usage_in_bytes");
    peak_memory_ = std::max({peak_memory_, *bytes, kept.value_or(0)});
    numbers["memory_bytes"] = *bytes;
    use.push_back("memory " + format_size(*bytes));
    peak.push_back("memory " + format_size(peak_memory_));
  }
  if (const auto pids = to_number(group.read("pids", "pids.current"))) {
    peak_pids_ =
        std::max({peak_pids_, *pids, to_number(group.read("pids", "pids.peak")).value_or(0)});
    use.push_back("pids " + std::to_string(*pids));
    peak.push_back("pids " + std::to_string(peak_pids_));
  }
  return {{"cgroup.use", use.empty() ? "unknown" : join(use, ", ")},
          {"cgroup.peak", peak.empty() ? "unknown" : join(peak, ", ")},
          {"cgroup.throttled", throttling(group)},
          {RAYENV_FACT_USAGE, to_json_text(numbers)}};
}

void OomWatch::start(const Group& group) {
  const auto folder = group.folder("memory");
  if (group.unified || folder.empty()) return;
  const UniqueFd control(::open((folder / "memory.oom_control").c_str(), O_RDONLY | O_CLOEXEC));
  events_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  const auto both = std::to_string(events_.get()) + " " + std::to_string(control.get());
  if (!write_control(folder / "cgroup.event_control", both).ok()) events_.reset();
}

std::optional<bool> OomWatch::take(const Group& group) {
  const auto text = group.read("memory", group.unified ? "memory.events" : "memory.oom_control");
  const auto kills = number_after(text, "oom_kill");
  if (!kills) return std::nullopt;
  const bool killed = std::exchange(kills_, *kills) < *kills;
  // An OOM event arrives just before its kill is counted, so drain the events only after a kill.
  if (eventfd_t counted = 0; events_ && killed) ::eventfd_read(events_.get(), &counted);
  return killed;
}

std::optional<bool> OomWatch::take_last(const Group& group) {
  const auto killed = take(group);
  if (!events_ || killed == true) return killed;
  eventfd_t events = 0;
  // v1 does not count a kill in a nested cgroup, such as a container's, so check the events.
  if (killed)
    return may_have_hit_cap(group) && ::eventfd_read(events_.get(), &events) == 0 &&
           (events >= 2 || take(group).has_value());
  // The cgroup's removal is an event too, which the kernel sends a moment later.
  for (int round = 0; round < 20 && events < 2; ++round) {
    if (eventfd_t more = 0; ::eventfd_read(events_.get(), &more) == 0) events += more;
    if (events < 2) ::usleep(5000);
  }
  return events >= 2;
}

}  // namespace rayenv::cgroup
