// Commands that follow a setup, and that nobody waits for.
#pragma once

#include "agent/base/process.h"
#include "agent/base/redact.h"
#include "agent/store/store.h"

namespace rayenv::agent {

// Runs them one at a time, the latest first, since its env is the likeliest to be in use.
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
  // False if some is left when the time has passed.
  bool wait_until_done(std::chrono::milliseconds time);
  // Ends the one that runs, and drops the rest.
  void stop();

 private:
  void work();

  Store& store_;
  Tasks& tasks_;
  std::stop_source stop_;
  std::mutex mutex_;  // Guards the two below.
  std::condition_variable done_;
  std::deque<Job> waiting_;
  std::optional<Strings> running_;  // Set for as long as the task lives.
};

}  // namespace rayenv::agent
