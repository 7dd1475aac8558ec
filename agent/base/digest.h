#pragma once

#include <string>
#include <string_view>

namespace rayenv::agent {

// Returns the first 96 bits of the text's SHA-256, in hex. The digest is kept short because it goes
// into paths that scripts embed.
std::string digest(std::string_view text);

}  // namespace rayenv::agent
