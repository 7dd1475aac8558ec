// Parses and formats human-readable sizes and CPU amounts.
#pragma once

#include <array>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv {
namespace detail {

// Takes a finite, non-negative number off the front of `text`.
inline std::optional<double> take_number(std::string_view& text) {
  // libc++ has no from_chars for doubles before version 20.
  static const locale_t kPlain = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string digits(text.substr(0, text.find_first_not_of("0123456789.eE+-")));
  char* end = nullptr;
  const double number = ::strtod_l(digits.c_str(), &end, kPlain);
  if (end == digits.c_str() || !std::isfinite(number) || number < 0) return std::nullopt;
  text = trim(text.substr(static_cast<size_t>(end - digits.c_str())));
  return number;
}

}  // namespace detail

// Parses "536870912", "512Mi", "512M", "512 MB" or "0.5 GiB" into bytes. Every unit is a power of
// 1024, as in systemd and Docker.
inline Result<uint64_t> parse_size(std::string_view text) {
  auto rest = trim(text);
  const auto number = detail::take_number(rest);
  const auto unit = to_lower(std::string(rest));
  int power = unit.empty() || unit == "b" ? 0 : -1;
  if (power < 0 && contains({"", "i", "b", "ib"}, unit.substr(1))) {
    const auto index = std::string_view("kmgtp").find(unit[0]);
    if (index != std::string_view::npos) power = static_cast<int>(index) + 1;
  }
  if (!number || power < 0 || std::ldexp(*number, 10 * power) >= 0x1p62) {
    return error("'" + std::string(text) + "' is not a size")
        .hint(R"(write bytes, or a number and a unit: 536870912, "512Mi", "0.5 GiB")");
  }
  return static_cast<uint64_t>(std::ldexp(*number, 10 * power));
}

// Parses "0.5" or "500m" into a number of CPUs.
inline Result<double> parse_cpus(std::string_view text) {
  auto rest = trim(text);
  const auto number = detail::take_number(rest);
  if (!number || !(rest.empty() || rest == "m")) {
    return error("'" + std::string(text) + "' is not an amount of CPU")
        .hint(R"(write CPUs or thousandths of one: 0.5, "500m")");
  }
  return rest.empty() ? *number : *number / 1000;
}

// Formats a number with at most `decimals` digits after the point, and no trailing zeros.
inline std::string format_number(double number, int decimals = 3) {
  std::array<char, 400> digits{};
  const double scale = std::pow(10, decimals);
  const auto written = std::to_chars(digits.begin(), digits.end(),
                                     std::round(number * scale) / scale, std::chars_format::fixed);
  return {digits.begin(), written.ptr};
}

// Formats a size, such as "512MiB" or "1.5GiB".
inline std::string format_size(uint64_t size_bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto amount = static_cast<double>(size_bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return format_number(amount, 1) + kUnits[unit];
}

}  // namespace rayenv
