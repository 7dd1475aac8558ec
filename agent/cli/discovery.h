// Finds this user's live rayenv nodes in the process table, so under any temp dir.
#pragma once

#include <rayenv/files.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

struct LiveNode {
  std::string node_id;
  std::string gcs_address;
  fs::path grpc_socket;
};

// An empty member matches every node. A node id may be cut short.
struct NodeSelector {
  std::string address;
  std::string node_id;
};

// The one node that matches. RAYENV_NOT_FOUND if none does; an error that lists them if several do.
Result<LiveNode> find_node(const NodeSelector& selector);

}  // namespace rayenv::agent
