// What the agent asks of Ray's GCS.
#pragma once

#include <memory>
#include <rayenv/result.hpp>
#include <stop_token>

#include "agent/ray/credentials.h"

namespace rayenv::agent {

struct Job {
  std::string ray_namespace;
  std::string driver_node;
  int64_t driver_pid = 0;
};

// Connects at the first call, so an idle agent pays nothing for it.
class Gcs {
 public:
  Gcs(std::string address, std::string cluster_id, Credentials credentials);
  ~Gcs();

  // The bytes of an uploaded gcs:// package. Like Ray's clients, it waits for a GCS that restarts.
  Result<std::string> get_package(const std::string& uri, const std::stop_token& stop);

  // RAYENV_NOT_FOUND if GCS has not heard of it. Blocks for a few seconds at most.
  Result<Job> find_job(const std::string& job_id);

  // Has the job's driver print a message. Blocks for a few seconds at most.
  Status tell_driver(const std::string& job_id, const std::string& message);

 private:
  class Client;
  std::unique_ptr<Client> client_;
};

}  // namespace rayenv::agent
