// The node's status, as the gRPC server, the status route and the dashboard report it.
#pragma once

#include "agent/env/references.h"
#include "agent/workers/registry.h"

namespace rayenv::v1 {
class Node;
class ListPluginsReply;
class ListEnvironmentsReply;
class ListWorkersReply;
}  // namespace rayenv::v1

namespace rayenv::agent {

struct NodeInfo {
  std::string node_id;
  std::string gcs_address;
  std::string ray_version;
  fs::path grpc_socket;
  fs::path log_dir;
  uint16_t http_port = 0;
  std::string dashboard_url;
};

struct NodeStatus {
  void fill(v1::Node& reply) const;
  void fill(v1::ListPluginsReply& reply) const;
  void fill(v1::ListEnvironmentsReply& reply) const;
  void fill(v1::ListWorkersReply& reply) const;
  // Returns all four replies, as `rayenv status --json` prints them.
  std::string json() const;

  NodeInfo node;
  const PluginSet& plugins;
  EnvManager& envs;
  EnvReferences& references;
  WorkerRegistry& workers;
};

// Returns a serialized ListPluginsReply.
std::string serialize_plugins(const PluginSet& plugins);

}  // namespace rayenv::agent
