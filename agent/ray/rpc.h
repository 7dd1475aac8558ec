// Calls to one of Ray's processes, over gRPC.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <stop_token>

#include "agent/ray/credentials.h"

namespace grpc {
class Channel;
}
namespace google::protobuf {
class MessageLite;
}

namespace rayenv::agent {

inline std::string with_port(const std::string& host, const std::string& port) {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + port;
}

// Connects at the first call, so that an idle agent has no gRPC channel to pay for.
class Rpc {
 public:
  using Message = google::protobuf::MessageLite;
  static constexpr std::chrono::seconds kTimeout{5};
  static constexpr std::chrono::seconds kNoLimit{0};

  struct Outcome {
    Status status;
    bool is_unreachable = false;
    bool is_unknown_method = false;
    bool is_unauthenticated = false;
  };

  // `peer` names the process in error messages.
  Rpc(std::string address, std::string cluster_id, Credentials credentials,
      std::string peer = "GCS");

  // Returns a client for another process of the same cluster.
  Rpc to(std::string peer, std::string address) const {
    return {std::move(address), cluster_id_, credentials_, std::move(peer)};
  }

  bool has_address() const { return !address_.empty(); }
  // `method` is SERVICE/METHOD in the package ray.rpc.
  Outcome call(const std::string& method, const Message& request, Message& reply,
               std::chrono::seconds timeout = kTimeout, const std::stop_token& stop = {});

 private:
  void connect();

  const std::string address_;
  const std::string cluster_id_;
  const Credentials credentials_;
  const std::string peer_;
  std::once_flag connected_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace rayenv::agent
