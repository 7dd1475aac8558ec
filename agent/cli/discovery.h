// Finds this user's live nodes in the process table, so under any temp dir. Ray's files outlive
// their nodes, and none is read.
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
  std::optional<Process> gcs;  // On a head.
  fs::path grpc_socket;        // Of rayenv's agent, if one serves.
};

// An empty member matches every node. A node id may be cut short.
struct NodeSelector {
  std::string address;
  std::string node_id;
};

enum class Having { kAgent, kRaylet, kRayletOrGcs };

// The one node that matches. RAYENV_NOT_FOUND if none does; an error that lists them if several do.
Result<LiveNode> find_node(const NodeSelector& selector, Having part = Having::kAgent);

struct Cluster {
  std::string gcs_address;
  std::string id;  // Empty: not known.
  Credentials credentials;
};

// With the node's own token and TLS files, so that the caller needs none of its variables.
Result<Cluster> cluster_of(const LiveNode& node);
// That of the nodes that match. An address that none here has goes with the caller's credentials.
Result<Cluster> find_cluster(const NodeSelector& selector);

}  // namespace rayenv::agent
