// Text that Ray's agent hands to a shell.
#pragma once

#include <optional>
#include <rayenv/text.hpp>

namespace rayenv::shared {

// The words of text that uses nothing of the shell's but quotes and backslashes. Otherwise nothing.
std::optional<Strings> plain_words(std::string_view text);

}  // namespace rayenv::shared
