// This user's processes, as /proc shows them.
#pragma once

#include <chrono>
#include <optional>
#include <rayenv/files.hpp>

#include "agent/base/environ.h"

namespace rayenv::agent {

struct Process {
  // Returns nullopt if the process has ended.
  static std::optional<Process> read(pid_t pid);

  fs::path folder() const { return "/proc/" + std::to_string(pid); }
  Strings args() const;
  // Returns the environment variables that the process started with.
  Environ variables() const;
  std::string pid_namespace() const;
  // is_alive() and signal() ignore a later process that has reused the pid.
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
  bool is_runnable = false;  // The main thread is running or waiting for a CPU.
};

std::vector<Process> own_processes();

// Waits for the processes to end. Returns false if any is still alive after `time`.
bool await_end(std::vector<Process> processes, std::chrono::milliseconds time);

// Returns what follows `prefix` in the first argument that starts with `prefix`, or "".
std::string flag_value(const Strings& args, std::string_view prefix);

}  // namespace rayenv::agent
