// Each target defines `fuzz`, and has its first inputs in seeds/NAME, one to a line.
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

// The input, with NUL for each '|'.
std::string with_nuls(std::string input);
// A socket from which one message with this body can be read.
UniqueFd socket_with(const std::string& body);

}  // namespace rayenv
