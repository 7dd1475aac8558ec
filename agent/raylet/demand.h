// Finds out whether anything still waits for an env. The raylet never withdraws a request.
#pragma once

#include "agent/ray/gcs.h"

namespace rayenv::agent {

// The open requests of one job for one env.
struct RequestedEnv {
  std::string job_id;
  std::string env_id;
  std::chrono::system_clock::time_point since = {};  // When the first request arrived.
};

class Demand {
 public:
  Demand(Gcs& gcs, std::string node_id) : gcs_(gcs), node_id_(std::move(node_id)) {}

  // Returns true only if the job, its actors and every owner of its tasks are known not to wait for
  // the env. Returns false in any doubt.
  bool is_withdrawn(const RequestedEnv& requested, const std::stop_token& stop);
  // Returns true if the job has ended, and the raylet requested this env eagerly for the job.
  bool is_of_ended_job(const RequestedEnv& requested);

 private:
  Result<bool> check_withdrawn(const RequestedEnv& requested, const std::stop_token& stop);

  Gcs& gcs_;
  const std::string node_id_;
};

}  // namespace rayenv::agent
