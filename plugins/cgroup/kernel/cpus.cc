#include "kernel/cpus.h"

#include <sched.h>

#include "kernel/control.h"

namespace rayenv::cgroup {
namespace {

constexpr unsigned kMaxCpus = 8192;  // The most that Linux can be built for.
using Mask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

}  // namespace

Result<CpuSet> parse_cpu_set(std::string_view text) {
  const auto bad = error("'" + std::string(text) + "' is not a set of CPUs")
                       .hint(R"(write their numbers, from 0: "0-3,8" or [0, 1])");
  std::vector<bool> named(kMaxCpus);  // A bitmap stays fast even if a range repeats often.
  for (const auto& range : split(text, ',')) {
    const auto dash = range.find('-');
    const auto first = to_number(trim(range.substr(0, dash)));
    const auto last = dash == std::string::npos ? first : to_number(trim(range.substr(dash + 1)));
    if (!first || !last || *last < *first || *last >= kMaxCpus) return bad;
    std::fill_n(named.begin() + static_cast<ptrdiff_t>(*first), *last - *first + 1, true);
  }
  CpuSet cpus;
  for (unsigned cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (named[cpu]) cpus.insert(cpu);
  }
  if (cpus.empty()) return bad;
  return cpus;
}

std::string format_cpu_set(const CpuSet& cpus) {
  std::string text;
  for (const unsigned cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      text += (text.empty() ? "" : ",") + std::to_string(cpu);
    } else if (!cpus.contains(cpu + 1)) {
      text += "-" + std::to_string(cpu);
    }
  }
  return text;
}

CpuSet affinity_of(pid_t pid) {
  Mask mask{};
  CpuSet cpus;
  if (::sched_getaffinity(pid, sizeof(mask), mask.data()) != 0) return cpus;
  for (unsigned cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.insert(cpu);
  }
  return cpus;
}

void set_affinity(pid_t pid, const CpuSet& cpus) {
  Mask mask{};
  for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
  ::sched_setaffinity(pid, sizeof(mask), mask.data());
}

}  // namespace rayenv::cgroup
