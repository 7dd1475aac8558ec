// This user's processes, as /proc shows them.
#pragma once

#include <chrono>
#include <optional>
#include <rayenv/files.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

struct Process {
  // Nothing for one that has ended.
  static std::optional<Process> read(pid_t pid);

  fs::path folder() const { return "/proc/" + std::to_string(pid); }
  Strings args() const;
  // Those that it started with.
  Environ variables() const;
  std::string pid_namespace() const;
  // A later process with the same id does not count, and gets no signal.
  bool is_alive() const;
  void signal(int number) const;

  pid_t pid = 0;
  pid_t parent = 0;
  pid_t group = 0;
  pid_t session = 0;
  int64_t start_ticks = 0;
  std::string name;
  double cpu_seconds = 0;
  int64_t resident_bytes = 0;
  bool is_runnable = false;  // Its first thread has a CPU, or waits for one.
};

std::vector<Process> own_processes();

// False if one of them is still alive after that time.
bool await_end(std::vector<Process> processes, std::chrono::milliseconds time);

// What follows `prefix` in the first argument that starts with it, or "".
std::string flag_value(const Strings& args, std::string_view prefix);

}  // namespace rayenv::agent
