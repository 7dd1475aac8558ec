#include "limits.h"

#include <rayenv/quantity.hpp>

namespace rayenv::cgroup {

uint64_t Limits::quota_microseconds() const {
  return static_cast<uint64_t>(std::llround(cpus.value_or(0) * kPeriodMicroseconds));
}

std::vector<Setting> Limits::settings(bool unified) const {
  std::vector<Setting> list;
  if (cpus) {
    const auto quota = std::to_string(quota_microseconds());
    const auto period = std::to_string(kPeriodMicroseconds);
    if (unified) {
      list.push_back({"cpu", "cpu", "cpu.max", quota + " " + period});
    } else {
      list.push_back({"cpu", "cpu", "cpu.cfs_period_us", period});
      list.push_back({"cpu", "cpu", "cpu.cfs_quota_us", quota});
    }
  }
  if (memory_bytes) {
    // The kernel keeps whole pages.
    const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
    const auto size = std::to_string(*memory_bytes / page * page);
    list.push_back({"memory", "memory", unified ? "memory.max" : "memory.limit_in_bytes", size});
    // Otherwise a worker past its limit would go on growing into swap.
    list.push_back({"memory", "memory", unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
                    unified ? "0" : size, false});
  }
  return list;
}

std::string Limits::describe() const {
  Strings parts;
  if (cpus) parts.push_back("cpu " + format_number(*cpus));
  if (memory_bytes) parts.push_back("memory " + format_size(*memory_bytes));
  return join(parts, ", ");
}

Status verify(const Setting& setting, const fs::path& folder) {
  if (!setting.required) return {};
  const auto text = read_file(folder / setting.file);
  if (text.ok() && trim(*text) == setting.value) return {};
  const auto cause = text.ok() ? (folder / setting.file).string() + " holds " +
                                     std::string(trim(*text)) + " and not " + setting.value
                               : text.status().message();
  return error("the " + setting.limit + " limit would not be enforced: " + cause)
      .hint("the " + setting.controller + " controller must be delegated to the node's user");
}

}  // namespace rayenv::cgroup
