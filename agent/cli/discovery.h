// Finds this user's live nodes in the process table, which works with any Ray temp dir. Ray's files
// are not read, because they outlive their nodes.
#pragma once

#include "agent/base/process_table.h"
#include "agent/ray/credentials.h"

namespace rayenv::agent {

struct LiveNode {
  std::string node_id;
  std::string gcs_address;
  std::string ip_address;
  std::string session_dir;
  std::optional<Process> raylet;
  std::optional<Process> gcs;  // Set only on a head node.
  fs::path grpc_socket;        // Empty unless rayenv's agent is serving.
};

// An empty member matches every node. `node_id` may be a prefix of the id.
struct NodeSelector {
  std::string address;
  std::string node_id;
};

enum class Having { kAgent, kRaylet, kRayletOrGcs };

// Returns the one node that matches. Returns RAYENV_NOT_FOUND if no node matches, and an error that
// lists the nodes if several match.
Result<LiveNode> find_node(const NodeSelector& selector, Having part = Having::kAgent);

struct Cluster {
  std::string gcs_address;
  std::string id;  // Empty if not known.
  Credentials credentials;
};

// Returns the node's cluster, with the node's own token and TLS files, so that the caller does not
// need the node's variables.
Result<Cluster> cluster_of(const LiveNode& node);
// Returns the cluster of the matching nodes. If no local node has the selected address, returns
// that address with the caller's credentials.
Result<Cluster> find_cluster(const NodeSelector& selector);

}  // namespace rayenv::agent
