// Background commands that run after a setup (RAYENV_RUN_LATER).
#pragma once

#include "agent/base/process.h"
#include "agent/base/redact.h"
#include "agent/store/store.h"

namespace rayenv::agent {

// Runs one command at a time, newest first, since the newest env is the likeliest to be in use.
class IdleWork {
 public:
  struct Job {
    std::string plugin;
    ProcessSpec process;
    Redactor redact;
    std::vector<std::shared_ptr<Store::Hold>> holds;
  };

  IdleWork(Store& store, Tasks& tasks) : store_(store), tasks_(tasks) {}

  // Does nothing if the same command is waiting or running.
  void add(Job job);
  // Returns false if commands remain after `time`.
  bool wait_until_done(std::chrono::milliseconds time);
  // Ends the running command, and drops the waiting commands.
  void stop();

 private:
  void work();

  Store& store_;
  Tasks& tasks_;
  std::stop_source stop_;
  std::mutex mutex_;  // Guards waiting_ and running_.
  std::condition_variable done_;
  std::deque<Job> waiting_;
  std::optional<Strings> running_;  // Set for as long as work() is posted or running.
};

}  // namespace rayenv::agent
