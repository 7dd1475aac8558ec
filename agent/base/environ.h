// Sets of environment variables.
#pragma once

#include <map>
#include <rayenv/text.hpp>

namespace rayenv::agent {

using Environ = std::map<std::string, std::string, std::less<>>;

// This process's variables, read once. The agent never changes them.
const Environ& node_environ();

// The variable's value, or "".
std::string lookup(const Environ& variables, std::string_view name);

// To and from NAME=VALUE entries. One with no '=' is dropped.
Environ parse_environ(const Strings& entries);
Strings to_entries(const Environ& variables);

// Expands references as Ray does in env_vars: $X and ${X} if X is set, and then any ${X} that is
// left and has only A-Z, 0-9 and _ in its name is erased. A result of more than
// `longest` bytes is cut to one more than that.
std::string expand_references(std::string_view text, const Environ& variables, size_t longest);

// What Linux lets a process start with: one NAME=VALUE, less its NUL, and all of them.
inline constexpr size_t kLongestVariable = 131071;
inline constexpr size_t kAllVariables = size_t{6} << 20;

}  // namespace rayenv::agent
