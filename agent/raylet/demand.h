// Whether anything still waits for an env that the raylet has asked for. The raylet never says.
#pragma once

#include "agent/ray/gcs.h"

namespace rayenv::agent {

// The open requests of one job for one env.
struct Asked {
  std::string job_id;
  std::string env_id;
  std::chrono::system_clock::time_point since = {};  // When the first of them came.
};

class Demand {
 public:
  Demand(Gcs& gcs, std::string node_id) : gcs_(gcs), node_id_(std::move(node_id)) {}

  // True only if the job, its actors and every owner of its tasks are known not to wait for the
  // env. False in any doubt.
  bool is_withdrawn(const Asked& asked, const std::stop_token& stop);
  // Whether the job has ended, and this is the env that the raylet set up for it eagerly.
  bool is_of_ended_job(const Asked& asked);

 private:
  Result<bool> look(const Asked& asked, const std::stop_token& stop);

  Gcs& gcs_;
  const std::string node_id_;
};

}  // namespace rayenv::agent
