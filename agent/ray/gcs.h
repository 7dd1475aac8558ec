// The agent's client for Ray's GCS.
#pragma once

#include "agent/ray/rpc.h"

namespace rayenv::agent {

struct Job {
  std::string ray_namespace;
  std::string driver_node;
  int64_t driver_pid = 0;
  bool is_dead = false;
  std::string eager_env;    // The env that every raylet sets up when the job begins, or "".
  std::string runtime_env;  // The job's own env as JSON, or "".
};

struct NodeAddresses {
  std::string ip_address;
  int32_t port = 0;  // The raylet's port.
  std::string raylet_socket;
  std::string object_store_socket;
  std::string node_id;
  std::string hostname;
  int32_t agent_port = 0;
};

inline constexpr size_t kJobDigits = 8;
// Converts a hex id to bytes. Checks the length, since GCS aborts on an id of the wrong size.
Result<std::string> raw_id(const std::string& hex, size_t digits);

class Gcs {
 public:
  Gcs(std::string address, std::string cluster_id, Credentials credentials);

  // Returns the bytes of an uploaded gcs:// package. Like Ray's clients, waits while GCS restarts.
  Result<std::string> get_package(const std::string& uri, const std::stop_token& stop);

  // Fails with RAYENV_NOT_FOUND if GCS does not know the job. Blocks for a few seconds at most.
  Result<Job> find_job(const std::string& job_id);

  // Fails with RAYENV_NOT_FOUND unless the node is alive. Blocks for a few seconds at most.
  Result<NodeAddresses> find_node(const std::string& node_id);
  // Returns all live nodes, or only the node with `node_id` if an id is given.
  Result<std::vector<NodeAddresses>> live_nodes(const std::string& node_id = "");

  // Returns the cluster's _system_config as JSON. Blocks for a few seconds at most.
  Result<std::string> system_config();

  // Makes the job's driver print a message. Blocks for a few seconds at most.
  Status tell_driver(const std::string& job_id, const std::string& message);

  // add_key and remove_keys use rayenv's namespace in GCS's key-value store. add_key returns false
  // if the key already exists.
  Result<bool> add_key(const std::string& key);
  Status remove_keys(const std::string& prefix);

  // Returns true if GCS is reachable and rejects this client's credentials.
  bool refuses_caller();

  Rpc& rpc() { return rpc_; }

 private:
  Rpc rpc_;
};

}  // namespace rayenv::agent
