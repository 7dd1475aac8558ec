// The inspect_worker calls that are running for one worker, at most one for each plugin.
#pragma once

#include <map>
#include <memory>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// A slow inspection is only cancelled: its worker and its plugin are not affected. Thread-safe.
class Inspections {
  struct Entry {
    Clock::time_point began = Clock::now();
    std::stop_source stop;
    bool is_in_hook = false;
    bool is_reported = false;  // The log already says that the inspection passed the time limit.
  };

 public:
  // While a Reservation exists, no other inspection of the plugin starts.
  class Reservation {
   public:
    Reservation(Inspections& owner, std::map<std::string, Entry>::iterator entry)
        : owner_(owner), entry_(entry) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    // wait_or_cancel() waits only between these two calls. The token cancels the hook.
    std::stop_token begin_hook();
    void end_hook();

   private:
    Inspections& owner_;
    const std::map<std::string, Entry>::iterator entry_;
  };

  Inspections(std::string worker_id, std::chrono::seconds time_limit)
      : worker_id_(std::move(worker_id)), time_limit_(time_limit) {}

  // Returns null if the plugin's last inspection is still running `timeout` after it began. Cancels
  // that inspection if it has passed the time limit.
  std::unique_ptr<Reservation> reserve(const std::string& plugin, Clock::duration timeout);

  // Waits for the plugin's running inspection, and cancels a slow inspection. Call this before any
  // other hook, since a plugin's hooks for one worker must not overlap. Stops waiting for an
  // inspection that ignores the cancellation and is past the time limit.
  void wait_or_cancel(const std::string& plugin);

 private:
  const std::string worker_id_;
  const std::chrono::seconds time_limit_;
  std::mutex mutex_;  // Guards running_.
  std::condition_variable changed_;
  std::map<std::string, Entry> running_;  // By plugin.
};

}  // namespace rayenv::agent
