// Parses text that Ray's agent would pass to a shell.
#pragma once

#include <optional>
#include <rayenv/text.hpp>

namespace rayenv::shared {

// Returns the words of `text`, or nullopt if it has shell syntax other than quotes and backslashes.
std::optional<Strings> plain_words(std::string_view text);

}  // namespace rayenv::shared
