// Tracks which hook crashed the host, so that the same call is not retried for ever.
#pragma once

#include <map>
#include <rayenv/result.hpp>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// The supervisor creates the tracker. Each host inherits a copy, and the list of running calls is
// in shared memory.
class CrashTracker {
 public:
  struct Slot;

  // Lists a call as running on this thread, for the lifetime of this object.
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

  // Called in a host. Installs signal handlers that mark the call of a thread that faults.
  static void watch_faults();
  // Called in a host. Fails if the call has recently crashed too many hosts.
  Status check(const std::string& call) const;

  // Called in the supervisor when a host has ended. Clears the running calls. If `is_crash`, counts
  // a crash for the marked calls, or for all running calls if none is marked, and returns their
  // names.
  std::string record_host_exit(bool is_crash);

 private:
  struct History {
    int crashes = 0;
    Clock::time_point last;
  };

  Slot* slots_;
  std::map<std::string, History> blamed_;
};

}  // namespace rayenv::agent
