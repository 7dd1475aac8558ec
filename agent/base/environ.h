// Sets of environment variables.
#pragma once

#include <map>
#include <rayenv/text.hpp>

namespace rayenv::agent {

using Environ = std::map<std::string, std::string, std::less<>>;

// Returns this process's variables, which are read once. The agent never changes them.
const Environ& node_environ();

// Returns the variable's value, or "" if it is not set.
std::string lookup(const Environ& variables, std::string_view name);

// Convert from and to NAME=VALUE entries. An entry without '=' is dropped.
Environ parse_environ(const Strings& entries);
Strings to_entries(const Environ& variables);

// Expands references as Ray does in env_vars: replaces $X and ${X} if X is set, and then erases any
// remaining ${X} whose name has only A-Z, 0-9 and _. A result of more than `longest` bytes is
// truncated to `longest` + 1 bytes.
std::string expand_references(std::string_view text, const Environ& variables, size_t longest);

// Linux's limits in bytes at exec: for one NAME=VALUE without its NUL, and for all variables.
inline constexpr size_t kLongestVariable = 131071;
inline constexpr size_t kAllVariables = size_t{6} << 20;

}  // namespace rayenv::agent
