#include "policy/request.h"

namespace rayenv::cgroup {
namespace {

constexpr const char* kUnitHint = R"(a plain number is bytes; add a unit, as in "512Mi")";
constexpr uint64_t kMinRate = 1024;
constexpr size_t kMaxDevices = 256;

Status check_keys(const Value& field) {
  // Maps the names that the kernel, systemd and Docker use to the field's keys, for a hint.
  const std::map<std::string, std::string> kOtherNames{{"mem", "memory"},
                                                       {"cpu_max", "cpu"},
                                                       {"cpu_quota", "cpu"},
                                                       {"cpu_shares", "cpu_weight"},
                                                       {"memory_max", "memory"},
                                                       {"swap", "memory_swap"},
                                                       {"memory_swap_max", "memory_swap"},
                                                       {"pids_max", "pids"},
                                                       {"tasks_max", "pids"},
                                                       {"memory_min", "memory_low"}};
  RAYENV_ASSIGN(names, field.keys());
  for (const auto& name : names) {
    if (const auto ours = kOtherNames.find(name); ours != kOtherNames.end()) {
      return error("unknown key '" + name + "' in " + field.path())
          .hint("did you mean '" + ours->second + "'?");
    }
  }
  Strings known;
  for (const auto& key : kAmountKeys) known.emplace_back(key.name);
  append(known, {"cpuset", "io_read", "io_write", "devices"});
  return field.only_keys(known);
}

Result<uint64_t> read_size(const Value& value, uint64_t least) {
  RAYENV_ASSIGN(size_bytes, value.size_bytes());
  if (size_bytes >= least) return size_bytes;
  return error(value.path() + " must be at least " + format_size(least) + ", but is " +
               format_size(size_bytes))
      .hint(kUnitHint);
}

Result<uint64_t> read_amount(const Value& value, const AmountKey& key) {
  if (key.unit == AmountKey::kBytes) return read_size(value, key.least);
  if (key.unit == AmountKey::kCount) {
    RAYENV_ASSIGN(count,
                  value.integer(static_cast<int64_t>(key.least), static_cast<int64_t>(key.most)));
    return static_cast<uint64_t>(count);
  }
  RAYENV_ASSIGN(cpus, value.cpus());
  if (cpus * 100 < static_cast<double>(key.least) || cpus * 100 > static_cast<double>(key.most)) {
    return error(value.path() + " must be from " + key.format(key.least) + " to " +
                 key.format(key.most) + " CPUs, but is " + format_number(cpus, 6))
        .hint("leave out the key for no limit");
  }
  return static_cast<uint64_t>(std::llround(cpus * 100));
}

Result<CpuSet> read_cpuset(const Value& value, const CpuSet& node_cpus) {
  Strings ranges;
  for (const auto& item : value.list().value_or({value})) {
    if (!item.json().is_string() && !item.json().is_number()) {
      return item.expected(R"(CPU numbers such as "0-3,8")");
    }
    ranges.push_back(item.string().value_or(item.json().dump()));
  }
  auto cpus = parse_cpu_set(join(ranges, ","));
  if (!cpus.ok()) return cpus.status().context(value.path());
  if (std::ranges::includes(node_cpus, *cpus)) return cpus;
  return error(value.path() + " is " + format_cpu_set(*cpus) + ", but this node runs on the CPUs " +
               format_cpu_set(node_cpus))
      .hint("choose among the node's CPUs");
}

Result<Rates> read_rates(const Value& value) {
  if (!value.json().is_object()) {
    return value.expected(R"(a dict of path to bytes a second, such as {"/data": "50Mi"})");
  }
  Rates rates;
  for (const auto& path : value.keys().value_or({})) {
    RAYENV_ASSIGN(rate, read_size(value[path], kMinRate));
    const auto disk = find_disk(path);
    if (!disk.ok()) return disk.status().context(value.path());
    if (rates.try_emplace(*disk, rate).first->second != rate) {
      return error(value.path() + " gives the disk " + disk_name(*disk) + " two rates")
          .hint("paths on one disk share its rate, so keep only one of those paths");
    }
  }
  return rates;
}

Result<Devices> read_devices(const Value& value) {
  RAYENV_ASSIGN(entries, value.strings());
  if (entries.size() > kMaxDevices) {
    return error(value.path() + " may list at most " + std::to_string(kMaxDevices) + " devices");
  }
  Devices devices;
  for (const auto& entry : entries) {
    const auto device = find_device(entry);
    if (!device.ok()) return device.status().context(value.path());
    devices.push_back(*device);
  }
  return devices;
}

}  // namespace

Result<Limits> read_limits(const Value& field, const CpuSet& node_cpus) {
  Limits limits;
  if (!field.present()) return limits;
  RAYENV_TRY(check_keys(field));
  for (const auto& key : kAmountKeys) {
    if (!field[key.name].present()) continue;
    RAYENV_ASSIGN(amount, read_amount(field[key.name], key));
    limits.*key.member = amount;
  }
  for (const auto& key : kRateKeys) {
    if (!field[key.name].present()) continue;
    RAYENV_ASSIGN(rates, read_rates(field[key.name]));
    limits.*key.member = rates;
  }
  if (field["cpuset"].present()) {
    RAYENV_ASSIGN(cpus, read_cpuset(field["cpuset"], node_cpus));
    limits.cpuset = cpus;
  }
  if (field["devices"].present()) {
    RAYENV_ASSIGN(devices, read_devices(field["devices"]));
    limits.devices = devices;
  }
  return limits;
}

Result<ResourceControl> read_resource_control(const Value& field, ResourceControl control) {
  if (!field.present()) return control;
  if (!field.json().is_object()) return field.expected("a dict with the key 'enable'");
  const std::map<std::string, bool*> switches{
      {"enable", &control.enable},
      {"cpu_enabled", &control.cpu_enabled},
      {"memory_enabled", &control.memory_enabled},
      {"cpu_strict_usage", &control.cpu_strict_usage},
      {"memory_strict_usage", &control.memory_strict_usage}};
  Strings known;
  for (const auto& [name, target] : switches) known.push_back(name);
  RAYENV_TRY(field.only_keys(known));
  for (const auto& [name, target] : switches) {
    if (!field[name].present()) continue;
    RAYENV_ASSIGN(on, field[name].boolean());
    *target = on;
  }
  return control;
}

}  // namespace rayenv::cgroup
