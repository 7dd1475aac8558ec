#include "policy/policy.h"

#include <rayenv/quantity.hpp>

#include "policy/shares.h"

namespace rayenv::cgroup {
namespace {

uint64_t whole(double amount, uint64_t least, uint64_t most) {
  return static_cast<uint64_t>(
      std::clamp(std::round(amount), static_cast<double>(least), static_cast<double>(most)));
}

Limits from_grant(const ResourceControl& control, const Grant& grant) {
  Limits limits;
  if (control.follows_cpu() && grant.cpus > 0) {
    limits.cpu_weight = weight_of_cpus(grant.cpus);
    if (control.cpu_strict_usage) limits.cpu = whole(grant.cpus * 100, 1, kAmountKeys[0].most);
  }
  if (control.follows_memory() && grant.memory_bytes > 0) {
    (control.memory_strict_usage ? limits.memory : limits.memory_low) =
        whole(grant.memory_bytes, 1, uint64_t{1} << 62);
  }
  return limits;
}

void bound(Limits& limits, Limits ceiling) {
  // A memory cap without memory_swap means no swap, which the swap ceiling must not raise.
  if (limits.memory && !limits.memory_swap) ceiling.memory_swap.reset();
  for (const auto& key : kAmountKeys) {
    auto& amount = limits.*key.member;
    const auto& most = ceiling.*key.member;
    if (most && (amount ? *amount > *most : key.binds)) amount = most;
  }
  for (const auto& key : kRateKeys) {
    (limits.*key.member).insert((ceiling.*key.member).begin(), (ceiling.*key.member).end());
  }
  if (!limits.cpuset) limits.cpuset = ceiling.cpuset;
  if (!limits.devices) limits.devices = ceiling.devices;
}

}  // namespace

Status Policy::check(const Limits& limits, const std::string& field) const {
  const auto passes = [&](const char* key, const std::string& asked, const std::string& most) {
    return error(field + "." + key + " asks for " + asked + ", and this node's ceiling is " + most)
        .hint("ask for less, or have the operator raise plugins.cgroup.options.ceiling." +
              std::string(key));
  };
  auto bounds = ceiling;
  // Swap would be a way around the memory ceiling.
  bounds.memory_swap = ceiling.swap_cap();
  for (const auto& key : kAmountKeys) {
    const auto& amount = limits.*key.member;
    const auto& most = bounds.*key.member;
    if (amount && most && *amount > *most) {
      return passes(key.name, key.format(*amount), key.format(*most));
    }
  }
  for (const auto& key : kRateKeys) {
    for (const auto& [disk, rate] : limits.*key.member) {
      const auto most = (bounds.*key.member).find(disk);
      if (most == (bounds.*key.member).end() || rate <= most->second) continue;
      return passes(key.name, format_size(rate) + " on " + disk_name(disk),
                    format_size(most->second));
    }
  }
  if (limits.cpuset && bounds.cpuset && !std::ranges::includes(*bounds.cpuset, *limits.cpuset)) {
    return passes("cpuset", format_cpu_set(*limits.cpuset), format_cpu_set(*bounds.cpuset));
  }
  if (!limits.devices || !bounds.devices) return {};
  for (const auto& device : *limits.devices) {
    const auto covers = [&](const Device& allowed) { return allowed.covers(device); };
    if (std::ranges::any_of(*bounds.devices, covers)) continue;
    return passes("devices", device.path + ":" + device.access,
                  Limits{.devices = bounds.devices}.describe());
  }
  return {};
}

Decision Policy::decide(const Request& request, const Grant& grant) const {
  const auto& asked = request.limits;
  const auto granted = from_grant(request.control, grant);
  auto limits = defaults.limits;
  // A default must not limit a worker to less than it was granted or asked for.
  if (granted.cpu_weight) limits.cpu.reset();
  if (granted.memory || granted.memory_low || asked.memory) {
    limits.memory = limits.memory_high = limits.memory_low = Amount();
  }
  limits.overlay(granted);
  limits.overlay(asked);
  const auto unbounded = limits.memory;
  bound(limits, ceiling);

  Decision decision{limits, "the node's default"};
  if (limits.memory != unbounded) {
    decision.memory_source = "the node's ceiling";
  } else if (asked.memory) {
    decision.memory_source = "cgroup.memory";
  } else if (granted.memory) {
    decision.memory_source = "its `memory` request and resource_control.memory_strict_usage";
  }
  const double cpus = asked.cpu            ? static_cast<double>(*asked.cpu) / 100
                      : granted.cpu_weight ? grant.cpus
                                           : 0;
  if (cpus == std::floor(cpus)) {
    decision.whole_cpus = whole(cpus, 0, (ceiling.cpu.value_or(kAmountKeys[0].most) + 99) / 100);
  }
  if (limits.cpu_weight) {
    decision.cpu_weight = *limits.cpu_weight;
  } else if (grant.cpus > 0) {
    decision.cpu_weight =
        std::min(weight_of_cpus(grant.cpus), ceiling.cpu_weight.value_or(kMaxWeight));
  }
  return decision;
}

Limits Policy::possible_limits(const Request& request) const {
  auto limits = decide(request, {}).limits;
  limits.overlay(decide(request, {1, 1024.0 * kMebibyte}).limits);
  return limits;
}

bool Policy::cap_varies(const Request& request) const {
  return request.control.follows_memory() && !request.limits.memory &&
         (request.control.memory_strict_usage || defaults.limits.memory ||
          defaults.limits.memory_high);
}

}  // namespace rayenv::cgroup
