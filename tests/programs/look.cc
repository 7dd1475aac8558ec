// A remote function that returns what a C++ worker sees of its env.
#include <ray/api.h>

#include <cstdlib>
#include <fstream>
#include <string>

std::string look() {
  std::string text;
  std::ifstream("file") >> text;
  for (const char* name : {"A", "B"}) {
    const char* value = std::getenv(name);
    text += " " + std::string(value == nullptr ? "unset" : value);
  }
  return text;
}

RAY_REMOTE(look);
