#include <rayenv/quantity.hpp>
#include "plugins/cgroup/kernel/cpus.h"
#include "tests/fuzz/fuzz.h"

namespace rayenv {

void fuzz(const std::string& input) {
  if (const auto size = parse_size(input); size.ok()) {
    expect(*size < uint64_t{1} << 62, "a size fits a signed number");
    const auto shown = format_size(*size / 2);
    const auto again = static_cast<double>(parse_size(shown).value_or(UINT64_MAX));
    expect(std::abs(again - static_cast<double>(*size >> 1)) <= again / 16,
           "a shown size reads back");
  }
  if (const auto cpus = parse_cpus(input); cpus.ok()) {
    expect(std::isfinite(*cpus) && *cpus >= 0, "CPUs are a plain amount");
  }
  if (const auto set = cgroup::parse_cpu_set(input); set.ok()) {
    expect(*cgroup::parse_cpu_set(cgroup::format_cpu_set(*set)) == *set, "a CPU set reads back");
  }
}

}  // namespace rayenv
