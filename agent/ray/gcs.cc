#include "agent/ray/gcs.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <boost/algorithm/hex.hpp>
#include <charconv>
#include <future>
#include <mutex>

#include "agent/base/environ.h"
#include "agent/base/tasks.h"
#include "proto/gcs.pb.h"

namespace rayenv::agent {
namespace {

using Message = google::protobuf::MessageLite;
using std::chrono::system_clock;

constexpr int kKeyNotFound = 17;  // Ray's StatusCode::NotFound.
constexpr auto kPatience = std::chrono::seconds(5);

std::chrono::seconds outage_patience() {
  const auto text = lookup(node_environ(), "RAY_gcs_rpc_server_reconnect_timeout_s");
  int seconds = 60;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds);
}

}  // namespace

class Gcs::Client {
 public:
  Client(std::string address, std::string cluster_id, Credentials credentials)
      : address_(std::move(address)),
        cluster_id_(std::move(cluster_id)),
        credentials_(std::move(credentials)) {}

  grpc::Status call(const std::string& method, const Message& request, Message& reply,
                    system_clock::time_point deadline, const std::stop_token& stop = {}) {
    std::call_once(connected_, [this] { connect(); });
    grpc::ClientContext context;
    context.set_deadline(deadline);
    if (!cluster_id_.empty()) context.AddMetadata("ray_cluster_id", cluster_id_);
    if (!credentials_.token.empty()) {
      context.AddMetadata("authorization", "Bearer " + credentials_.token);
    }
    const auto done = std::make_shared<std::promise<grpc::Status>>();
    grpc::TemplatedGenericStub<Message, Message>(channel_).UnaryCall(
        &context, method, {}, &request, &reply,
        [done](const grpc::Status& status) { done->set_value(status); });
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    return done->get_future().get();
  }

  bool has_address() const { return !address_.empty(); }

  Status to_status(const grpc::Status& status) const {
    if (status.ok()) return {};
    return {status.error_code() == grpc::CANCELLED ? RAYENV_CANCELLED : RAYENV_FAILED,
            "the call to GCS at " + address_ + " failed: " + status.error_message()};
  }

 private:
  void connect() {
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

  const std::string address_;
  const std::string cluster_id_;
  const Credentials credentials_;
  std::once_flag connected_;
  std::shared_ptr<grpc::Channel> channel_;
};

Gcs::Gcs(std::string address, std::string cluster_id, Credentials credentials)
    : client_(std::make_unique<Client>(std::move(address), std::move(cluster_id),
                                       std::move(credentials))) {}

Gcs::~Gcs() = default;

Result<std::string> Gcs::get_package(const std::string& uri, const std::stop_token& stop) {
  if (!client_->has_address()) {
    return error("only a cluster has such uploads").hint("name the local folder or file instead");
  }
  ray::rpc::InternalKVGetRequest request;
  request.set_key(uri);
  ray::rpc::InternalKVGetReply reply;
  const auto get = [&] {
    return client_->call("/ray.rpc.InternalKVGcsService/InternalKVGet", request, reply,
                         system_clock::time_point::max(), stop);
  };
  auto status = get();
  const auto deadline = Clock::now() + outage_patience();
  while (status.error_code() == grpc::UNAVAILABLE && Clock::now() < deadline &&
         sleep_for(std::chrono::milliseconds(100), stop)) {
    status = get();
  }
  RAYENV_TRY(client_->to_status(status));
  if (reply.status().code() == kKeyNotFound) {
    return error("GCS has no such package")
        .hint(
            "submit the job again; if its upload is slow, raise "
            "RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S");
  }
  if (reply.status().code() != 0) return error("GCS refused: " + reply.status().message());
  return std::move(*reply.mutable_value());
}

Result<Job> Gcs::find_job(const std::string& job_id) {
  ray::rpc::GetAllJobInfoRequest request;
  request.set_job_or_submission_id(job_id);
  request.set_skip_submission_job_info_field(true);
  request.set_skip_is_running_tasks_field(true);
  ray::rpc::GetAllJobInfoReply reply;
  RAYENV_TRY(client_->to_status(client_->call("/ray.rpc.JobInfoGcsService/GetAllJobInfo", request,
                                              reply, system_clock::now() + kPatience)));
  if (reply.job_info_list().empty()) return Status(RAYENV_NOT_FOUND, "GCS does not know it");
  const auto& job = reply.job_info_list(0);
  return Job{job.config().ray_namespace(),
             boost::algorithm::hex_lower(job.driver_address().node_id()), job.driver_pid()};
}

Status Gcs::tell_driver(const std::string& job_id, const std::string& message) {
  ray::rpc::ReportJobErrorRequest request;
  auto& notice = *request.mutable_job_error();
  // GCS aborts on an id of another size.
  if (job_id.size() != 8 || job_id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return error("'" + job_id + "' is not the id of a job with a driver");
  }
  notice.set_job_id(boost::algorithm::unhex(job_id));
  notice.set_type("rayenv");
  notice.set_error_message(message);
  const auto now = system_clock::now();
  notice.set_timestamp(std::chrono::duration<double>(now.time_since_epoch()).count());

  grpc::Status status;
  for (const std::string service : {"ObservabilityPubSubService", "JobInfoGcsService"}) {
    ray::rpc::ReportJobErrorReply reply;
    status =
        client_->call("/ray.rpc." + service + "/ReportJobError", request, reply, now + kPatience);
    if (status.error_code() != grpc::UNIMPLEMENTED) break;
  }
  return client_->to_status(status);
}

}  // namespace rayenv::agent
