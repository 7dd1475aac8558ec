// Tracks the raylet's requests that wait for a setup, and cancels any that are no longer wanted.
#pragma once

#include "agent/base/tasks.h"
#include "agent/raylet/demand.h"

namespace rayenv::agent {

class OpenSetups {
  struct Open {
    uint64_t number = 0;
    RequestedEnv requested;
    Clock::time_point began = Clock::now();
    std::stop_source stop = {};
    int withdrawn_polls = 0;  // Consecutive polls that found the request withdrawn.
    bool is_deleted = false;
    bool is_complete = false;
  };

 public:
  // A request is tracked for as long as its Ticket exists.
  class Ticket {
   public:
    Ticket(OpenSetups& setups, const std::string& job_id, const std::string& env_id);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    std::stop_token stop() const;
    // Calls `add_reference`, unless the raylet has already sent the delete for this request.
    void complete(const std::function<void()>& add_reference);

   private:
    OpenSetups& setups_;
    std::list<Open>::iterator place_;
  };

  OpenSetups(Demand demand, Tasks& tasks) : demand_(std::move(demand)), tasks_(tasks) {}

  // When a job ends, the raylet deletes the job's eager env without waiting for the setup. Returns
  // true if this delete is for such an unfinished request, and so must drop no reference.
  bool take_early_delete(const std::string& env_id);
  bool has(const std::string& env_id);
  void stop() { stop_.request_stop(); }

 private:
  void watch();
  void poll();

  Demand demand_;
  Tasks& tasks_;
  std::stop_source stop_;
  std::mutex mutex_;  // Guards all below.
  std::list<Open> open_;
  uint64_t last_number_ = 0;
  bool watching_ = false;
};

}  // namespace rayenv::agent
