#include "agent/ray/rpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <future>

namespace rayenv::agent {

Rpc::Rpc(std::string address, std::string cluster_id, Credentials credentials, std::string peer)
    : address_(std::move(address)),
      cluster_id_(std::move(cluster_id)),
      credentials_(std::move(credentials)),
      peer_(std::move(peer)) {}

void Rpc::connect() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // A package is one message of up to 512 MiB.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  const auto& tls = credentials_.tls;
  channel_ = grpc::CreateCustomChannel(
      address_,
      tls ? grpc::SslCredentials({tls->authority, tls->key, tls->certificate})
          : grpc::InsecureChannelCredentials(),
      arguments);
}

Rpc::Outcome Rpc::call(const std::string& method, const Message& request, Message& reply,
                       std::chrono::seconds timeout, const std::stop_token& stop) {
  std::call_once(connected_, [this] { connect(); });
  grpc::ClientContext context;
  if (timeout != kNoLimit) context.set_deadline(std::chrono::system_clock::now() + timeout);
  if (!cluster_id_.empty()) context.AddMetadata("ray_cluster_id", cluster_id_);
  if (!credentials_.token.empty())
    context.AddMetadata("authorization", "Bearer " + credentials_.token);
  const auto done = std::make_shared<std::promise<grpc::Status>>();
  const auto path = "/ray.rpc." + method;
  grpc::TemplatedGenericStub<Message, Message>(channel_).UnaryCall(
      &context, path, {}, &request, &reply,
      [done](const grpc::Status& status) { done->set_value(status); });
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const auto status = done->get_future().get();
  if (status.ok()) return {};
  return {{status.error_code() == grpc::CANCELLED ? RAYENV_CANCELLED : RAYENV_FAILED,
           "the call to " + peer_ + " at " + address_ + " failed: " + status.error_message()},
          status.error_code() == grpc::UNAVAILABLE,
          status.error_code() == grpc::UNIMPLEMENTED,
          status.error_code() == grpc::UNAUTHENTICATED};
}

}  // namespace rayenv::agent
