#pragma once

#include <rayenv/text.hpp>

namespace rayenv::agent {

// Returns the null-terminated array that exec takes. The pointers point into `texts`.
inline std::vector<char*> c_strings(const Strings& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const auto& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace rayenv::agent
