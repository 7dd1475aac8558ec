// Converts strings to and from the types of the plugin ABI.
#pragma once

#include <rayenv/plugin.h>

#include <rayenv/text.hpp>

namespace rayenv::agent {

inline rayenv_str view(std::string_view text) { return {text.data(), text.size()}; }
inline std::string copy(rayenv_str text) { return {text.data, text.data + text.size}; }
inline void give(const rayenv_sink* out, std::string_view text) {
  out->write(out->context, view(text));
}

inline Strings copy(const rayenv_str* texts, uint64_t count) {
  Strings list;
  for (uint64_t i = 0; i < count; ++i) list.push_back(copy(texts[i]));
  return list;
}

// Whether the object's struct_size is large enough to include the member.
#define RAYENV_HAS_MEMBER(object, member) \
  ((object).struct_size >=                \
   offsetof(std::remove_cvref_t<decltype(object)>, member) + sizeof((object).member))

}  // namespace rayenv::agent
