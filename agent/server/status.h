// The node's status, as the gRPC server, the status route and the dashboard report it.
#pragma once

#include "agent/env/references.h"
#include "agent/warm/import_history.h"
#include "agent/warm/templates.h"

namespace rayenv::v1 {
class Node;
class ListPluginsReply;
class ListEnvironmentsReply;
class ListWorkersReply;
class ListTemplatesReply;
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
  void fill(v1::ListTemplatesReply& reply) const;
  // Returns all the replies, as `rayenv status --json` prints them.
  std::string json() const;

  NodeInfo node;
  const PluginSet& plugins;
  EnvManager& envs;
  EnvReferences& references;
  WorkerRegistry& workers;
  Templates& templates;
  ImportHistory& imports;
};

// Returns a serialized ListPluginsReply.
std::string serialize_plugins(const PluginSet& plugins);

}  // namespace rayenv::agent
