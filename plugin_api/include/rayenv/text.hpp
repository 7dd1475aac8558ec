// Text helpers for specs and messages.
#pragma once

#include <algorithm>
#include <cctype>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace rayenv {

using Strings = std::vector<std::string>;

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

// Returns the non-empty parts between separators.
inline Strings split(std::string_view text, char separator) {
  Strings parts;
  while (!text.empty()) {
    const auto end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

inline std::string join(const Strings& parts, std::string_view separator) {
  std::string text;
  for (const auto& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

inline bool contains(const Strings& list, std::string_view item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

inline void append(Strings& list, const Strings& more) {
  list.insert(list.end(), more.begin(), more.end());
}

inline std::string to_lower(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// Returns the known name that `name` is probably a typo of, or "".
inline std::string nearest(std::string_view name, const Strings& known) {
  std::string best;
  size_t best_distance = std::clamp<size_t>(name.size() / 2, 1, 3) + 1;
  for (const auto& candidate : known) {
    if (name.size() > candidate.size() + best_distance) continue;
    std::vector<size_t> row(candidate.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char c : to_lower(std::string(name))) {
      size_t diagonal = row[0]++;
      for (size_t i = 1; i < row.size(); ++i) {
        const size_t replaced = diagonal + (c == candidate[i - 1] ? 0 : 1);
        diagonal = row[i];
        row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
      }
    }
    if (row.back() < best_distance) {
      best_distance = row.back();
      best = candidate;
    }
  }
  return best;
}

// Returns a hint for a name that is not in `known`.
inline std::string suggest(std::string_view name, const Strings& known) {
  if (known.empty()) return "none is accepted here; remove it";
  const auto guess = nearest(name, known);
  return guess.empty() ? "choose from " + join(known, ", ") : "did you mean '" + guess + "'?";
}

}  // namespace rayenv
