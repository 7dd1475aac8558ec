// The inspect_worker calls that are running for one worker, at most one for each plugin.
#pragma once

#include <map>
#include <memory>

#include "agent/base/tasks.h"

namespace rayenv::agent {

// A slow inspection is cancelled, and nothing else happens to its worker or its plugin. Any thread
// may use this class.
class Inspections {
  struct Entry {
    Clock::time_point began = Clock::now();
    std::stop_source stop;
    bool is_in_hook = false;
    bool is_reported = false;  // The log says that it has passed the time limit.
  };

 public:
  // Keeps other inspections of the plugin out for as long as it lives.
  class Reservation {
   public:
    Reservation(Inspections& owner, std::map<std::string, Entry>::iterator entry)
        : owner_(owner), entry_(entry) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    // make_way() waits for the time between these two calls. The token cancels the hook.
    std::stop_token begin_hook();
    void end_hook();

   private:
    Inspections& owner_;
    const std::map<std::string, Entry>::iterator entry_;
  };

  Inspections(std::string worker_id, std::chrono::seconds time_limit)
      : worker_id_(std::move(worker_id)), time_limit_(time_limit) {}

  // Null if the plugin's last inspection is still running `timeout` after it began. If that
  // inspection has passed the time limit, it is cancelled.
  std::unique_ptr<Reservation> reserve(const std::string& plugin, Clock::duration timeout);

  // Call this before any other hook of the plugin, whose hooks for one worker must not overlap. It
  // waits for a running inspection, and cancels a slow one. An inspection that ignores that, and is
  // past the time limit, is not waited for.
  void make_way(const std::string& plugin);

 private:
  const std::string worker_id_;
  const std::chrono::seconds time_limit_;
  std::mutex mutex_;  // Guards running_.
  std::condition_variable changed_;
  std::map<std::string, Entry> running_;  // By plugin.
};

}  // namespace rayenv::agent
