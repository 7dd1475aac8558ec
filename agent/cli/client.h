// The `rayenv` command's client for the agent's gRPC service.
#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "agent/cli/discovery.h"
#include "proto/rayenv.grpc.pb.h"

namespace rayenv::agent {

using Stub = v1::Agent::Stub;

class Client {
 public:
  explicit Client(const LiveNode& node) : stub_(connect(node)) {}

  template <class Request, class Reply>
  Result<Reply> call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*)) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    Reply reply;
    const auto status = (stub_.*method)(&context, Request(), &reply);
    if (!status.ok()) return error("the agent did not answer: " + status.error_message());
    return reply;
  }

 private:
  static std::shared_ptr<grpc::Channel> connect(const LiveNode& node) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    return grpc::CreateCustomChannel("unix:" + node.grpc_socket.string(),
                                     grpc::InsecureChannelCredentials(), arguments);
  }

  Stub stub_;
};

}  // namespace rayenv::agent
