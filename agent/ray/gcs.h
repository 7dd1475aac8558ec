// What the agent asks of Ray's GCS.
#pragma once

#include "agent/ray/rpc.h"

namespace rayenv::agent {

struct Job {
  std::string ray_namespace;
  std::string driver_node;
  int64_t driver_pid = 0;
  bool is_dead = false;
  std::string eager_env;    // What every raylet sets up when the job begins, or "".
  std::string runtime_env;  // The job's own, as JSON, or "".
};

struct NodeAddresses {
  std::string ip_address;
  int32_t port = 0;  // The raylet's.
  std::string raylet_socket;
  std::string object_store_socket;
  std::string node_id;
  std::string hostname;
  int32_t agent_port = 0;
};

inline constexpr size_t kJobDigits = 8;
// An id's bytes. GCS aborts on an id of the wrong size.
Result<std::string> raw_id(const std::string& hex, size_t digits);

class Gcs {
 public:
  Gcs(std::string address, std::string cluster_id, Credentials credentials);

  // The bytes of an uploaded gcs:// package. Like Ray's clients, it waits for a GCS that restarts.
  Result<std::string> get_package(const std::string& uri, const std::stop_token& stop);

  // RAYENV_NOT_FOUND if GCS has not heard of it. Blocks for a few seconds at most.
  Result<Job> find_job(const std::string& job_id);

  // The same for a live node.
  Result<NodeAddresses> find_node(const std::string& node_id);
  // All of them, or the one with this id.
  Result<std::vector<NodeAddresses>> live_nodes(const std::string& node_id = "");

  // Has the job's driver print a message. Blocks for a few seconds at most.
  Status tell_driver(const std::string& job_id, const std::string& message);

  // These two use rayenv's namespace in the key-value store. add_key is false for a key that
  // exists.
  Result<bool> add_key(const std::string& key);
  Status remove_keys(const std::string& prefix);

  // Whether GCS answers, and turns these credentials away.
  bool refuses_caller();

  Rpc& rpc() { return rpc_; }

 private:
  Rpc rpc_;
};

}  // namespace rayenv::agent
