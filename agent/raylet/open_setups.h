// The raylet's requests that wait for a setup. Those that nothing wants any more are stopped.
#pragma once

#include "agent/base/tasks.h"
#include "agent/raylet/demand.h"

namespace rayenv::agent {

class OpenSetups {
  struct Open {
    uint64_t number = 0;
    Asked asked;
    Clock::time_point began = Clock::now();
    std::stop_source stop = {};
    int verdicts = 0;  // In a row, that it is withdrawn.
    bool is_deleted = false;
    bool is_settled = false;
  };

 public:
  // Lists one request for as long as it lives.
  class Ticket {
   public:
    Ticket(OpenSetups& setups, const std::string& job_id, const std::string& env_id);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    std::stop_token stop() const;
    // Calls `refer`, unless the raylet has already sent this request's delete.
    void settle(const std::function<void()>& refer);

   private:
    OpenSetups& setups_;
    std::list<Open>::iterator place_;
  };

  OpenSetups(Demand demand, Tasks& tasks) : demand_(std::move(demand)), tasks_(tasks) {}

  // When a job ends, the raylet deletes its eager env without waiting for the setup. True if this
  // delete is such a one, and so is for no reference.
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
