// The service of proto/rayenv.proto.
#pragma once

#include "agent/workers/registry.h"

namespace rayenv::agent {

// What GetNode reports, and what the service needs to know of the node.
struct NodeInfo {
  std::string node_id;
  std::string gcs_address;
  std::string ray_version;
  std::string python;
  fs::path grpc_socket;
  fs::path log_dir;
  uint16_t http_port = 0;
};

class GrpcServer {
 public:
  GrpcServer(const PluginSet& plugins, EnvManager& envs, WorkerRegistry& workers);
  ~GrpcServer();

  Status start(NodeInfo node, UniqueFd listener);
  // Waits for the calls in progress.
  void stop();

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

// A serialized ListPluginsReply.
std::string serialize_plugins(const PluginSet& plugins);

}  // namespace rayenv::agent
