// Which hook crashed the host, so that the same call is not tried for ever.
#pragma once

#include <map>
#include <rayenv/result.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// The supervisor makes it, and each host gets a copy that shares the list of running calls.
class CrashTracker {
 public:
  struct Slot;

  // Lists a call for as long as it runs on this thread.
  class Running {
   public:
    Running(CrashTracker* crash_tracker, const std::string& call);
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running();

   private:
    Slot* slot_ = nullptr;
    Slot* outer_;
  };

  CrashTracker();
  CrashTracker(const CrashTracker&) = delete;
  CrashTracker& operator=(const CrashTracker&) = delete;
  ~CrashTracker();

  // For a host: has a fault mark the call of the thread that it is in.
  static void watch_faults();
  // For a host: fails for a call that has crashed too many before it.
  Status check(const std::string& call) const;

  // For the supervisor, when a host has ended. Blames the marked call, or else all that ran, and
  // gives their names.
  std::string settle(bool is_to_blame);

 private:
  struct History {
    int crashes = 0;
    Clock::time_point last;
  };

  Slot* slots_;
  std::map<std::string, History> blamed_;
};

}  // namespace rayenv::agent
