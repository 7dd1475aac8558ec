// Each fuzz target defines `fuzz`. The file seeds/NAME holds its seed inputs, one per line.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv {

void fuzz(const std::string& input);

inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", what);
  std::abort();
}

// Returns the input with each '|' replaced by NUL.
std::string with_nuls(std::string input);
// Returns a socket from which one message with this body can be read.
UniqueFd socket_with(const std::string& body);

}  // namespace rayenv
