#include "kernel/settings.h"

namespace rayenv::cgroup {
namespace {

using std::to_string;
using Settings = std::vector<Setting>;

// Rounds down to whole pages, as the kernel does.
uint64_t in_pages(uint64_t size_bytes) {
  const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  return size_bytes / page * page;
}

// BFQ's weights end at 1000. This is systemd's conversion.
uint64_t bfq_weight(uint64_t weight) {
  return weight <= kDefaultWeight ? weight : kDefaultWeight + (weight - kDefaultWeight) / 11;
}

// A missing file does not matter for a limit that is being lifted or was not requested.
Setting::Need need_for(const Amount& asked, Setting::Need need = Setting::kAlways) {
  return asked ? need : Setting::kIfPresent;
}

std::string quota_of(const Amount& cpu, const char* none) {
  return cpu ? to_string(*cpu * kPeriodMicroseconds / 100) : none;
}

void add_v2(Settings& list, const Limits& now, const Limits& before) {
  const auto size = [&](const char* key, const char* file, const Amount& amount, const Amount& was,
                        const char* none, Setting::Need need) {
    if (!amount && !was) return;
    list.push_back({key, "memory", file, amount ? to_string(in_pages(*amount)) : none, need});
  };
  if (now.cpu || before.cpu) {
    const auto value = quota_of(now.cpu, "max") + " " + to_string(kPeriodMicroseconds);
    list.push_back({"cpu", "cpu", "cpu.max", value, need_for(now.cpu)});
  }
  if (now.cpu_weight || before.cpu_weight) {
    list.push_back({"cpu_weight", "cpu", "cpu.weight",
                    to_string(now.cpu_weight.value_or(kDefaultWeight)),
                    need_for(now.cpu_weight, Setting::kPreferred)});
  }
  if (now.cpuset) {
    list.push_back({"cpuset", "cpuset", "cpuset.cpus", format_cpu_set(*now.cpuset),
                    Setting::kAlways, "", "cpuset.cpus.effective"});
  }
  // An OOM kill takes all of the worker's processes. Survivors would be useless and hide the kill.
  if (now.memory)
    list.push_back({"memory", "memory", "memory.oom.group", "1", Setting::kIfPresent});
  size("memory", "memory.max", now.memory, before.memory, "max", need_for(now.memory));
  size("memory_high", "memory.high", now.memory_high, before.memory_high, "max",
       need_for(now.memory_high));
  size("memory_low", "memory.low", now.memory_low, before.memory_low, "0",
       need_for(now.memory_low, Setting::kPreferred));
  size("memory_swap", "memory.swap.max", now.swap_cap(), before.swap_cap(), "max",
       need_for(now.memory_swap));
  if (now.io_weight) {
    list.push_back({"io_weight", "io", "io.weight", "default " + to_string(*now.io_weight),
                    Setting::kPreferred});
    const auto bfq = to_string(bfq_weight(*now.io_weight));
    list.push_back(
        {"io_weight", "io", "io.bfq.weight", bfq, Setting::kPreferred, "default " + bfq});
  }
  for (const auto& [disk, rate] : now.io_read) {
    list.push_back({"io_read", "io", "io.max", disk.text() + " rbps=" + to_string(rate)});
  }
  for (const auto& [disk, rate] : now.io_write) {
    list.push_back({"io_write", "io", "io.max", disk.text() + " wbps=" + to_string(rate)});
  }
}

void add_v1(Settings& list, const Limits& now, const Limits& before) {
  const auto size = [&](const char* key, const char* file, const Amount& amount, const Amount& was,
                        Setting::Need need) {
    if (!amount && !was) return;
    const auto reads = to_string(in_pages(amount.value_or(INT64_MAX)));
    list.push_back({key, "memory", file, amount ? reads : "-1", need, reads});
  };
  if (now.cpu || before.cpu) {
    const auto need = need_for(now.cpu);
    list.push_back({"cpu", "cpu", "cpu.cfs_period_us", to_string(kPeriodMicroseconds), need});
    list.push_back({"cpu", "cpu", "cpu.cfs_quota_us", quota_of(now.cpu, "-1"), need});
  }
  if (now.cpu_weight || before.cpu_weight) {
    list.push_back({"cpu_weight", "cpu", "cpu.shares",
                    to_string(now.cpu_weight.value_or(kDefaultWeight) * 1024 / kDefaultWeight),
                    need_for(now.cpu_weight, Setting::kPreferred)});
  }
  if (now.cpuset) list.push_back({"cpuset", "cpuset", "cpuset.cpus", format_cpu_set(*now.cpuset)});
  size("memory", "memory.limit_in_bytes", now.memory, before.memory, need_for(now.memory));
  size("memory_low", "memory.soft_limit_in_bytes", now.memory_low, before.memory_low,
       need_for(now.memory_low, Setting::kPreferred));
  size("memory_swap", "memory.memsw.limit_in_bytes",
       now.memory ? Amount(*now.memory + now.memory_swap.value_or(0)) : Amount(), before.memory,
       need_for(now.memory_swap));
  if (now.io_weight) {
    list.push_back({"io_weight", "blkio", "blkio.bfq.weight", to_string(bfq_weight(*now.io_weight)),
                    Setting::kPreferred});
  }
  for (const auto& [disk, rate] : now.io_read) {
    list.push_back({"io_read", "blkio", "blkio.throttle.read_bps_device",
                    disk.text() + " " + to_string(rate)});
  }
  for (const auto& [disk, rate] : now.io_write) {
    list.push_back({"io_write", "blkio", "blkio.throttle.write_bps_device",
                    disk.text() + " " + to_string(rate)});
  }
}

Settings possible_settings(const Limits& limits, const Limits& before, bool unified) {
  Settings list;
  (unified ? add_v2 : add_v1)(list, limits, before);
  if (limits.pids) list.push_back({"pids", "pids", "pids.max", to_string(*limits.pids)});
  return list;
}

}  // namespace

Result<Settings> settings_of(const Limits& limits, const Limits& before, bool unified) {
  if (!unified && limits.memory_high) {
    return error("the memory_high limit would not be enforced: cgroup v1 has no such limit")
        .hint("use memory or memory_low");
  }
  if (!unified && limits.memory_swap && !limits.memory) {
    return error("the memory_swap limit would not be enforced: cgroup v1 cannot cap swap alone")
        .hint("give memory too");
  }
  return possible_settings(limits, before, unified);
}

Strings controllers_of(const Limits& limits, bool unified) {
  Strings names;
  for (const auto& setting : possible_settings(limits, {}, unified)) {
    if (!contains(names, setting.controller)) names.push_back(setting.controller);
  }
  if (limits.devices) names.emplace_back("devices");
  return names;
}

bool shows(const std::string& text, const Setting& setting) {
  const auto wanted = split(setting.reads.empty() ? setting.value : setting.reads, ' ');
  return std::ranges::any_of(split(text, '\n'), [&](const std::string& line) {
    const auto words = split(line, ' ');
    // A line of io.max has more words than were written.
    return !words.empty() && words[0] == wanted[0] &&
           (wanted.size() == 1 ||
            std::find(words.begin() + 1, words.end(), wanted[1]) != words.end());
  });
}

}  // namespace rayenv::cgroup
