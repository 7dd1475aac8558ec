#include "agent/ray/gcs.h"

#include <boost/algorithm/hex.hpp>
#include <charconv>

#include "agent/base/environ.h"
#include "agent/base/tasks.h"
#include "proto/gcs.pb.h"

namespace rayenv::agent {
namespace {

constexpr int kKeyNotFound = 17;  // Ray's StatusCode::NotFound.
constexpr const char* kOwnNamespace = "rayenv";

std::chrono::seconds outage_timeout() {
  const auto text = lookup(node_environ(), "RAY_gcs_rpc_server_reconnect_timeout_s");
  int seconds = 60;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(seconds);
}

}  // namespace

Result<std::string> raw_id(const std::string& hex, size_t digits) {
  if (hex.size() != digits || hex.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return error("'" + hex + "' is not one of Ray's ids");
  }
  return boost::algorithm::unhex(hex);
}

Gcs::Gcs(std::string address, std::string cluster_id, Credentials credentials)
    : rpc_(std::move(address), std::move(cluster_id), std::move(credentials)) {}

Result<std::string> Gcs::get_package(const std::string& uri, const std::stop_token& stop) {
  if (!rpc_.has_address()) {
    return error("a gcs:// package needs a running cluster")
        .hint("name the local folder or file instead");
  }
  ray::rpc::InternalKVGetRequest request;
  request.set_key(uri);
  ray::rpc::InternalKVGetReply reply;
  const auto get = [&] {
    return rpc_.call("InternalKVGcsService/InternalKVGet", request, reply, Rpc::kNoLimit, stop);
  };
  auto outcome = get();
  const auto deadline = Clock::now() + outage_timeout();
  while (outcome.is_unreachable && Clock::now() < deadline &&
         sleep_for(std::chrono::milliseconds(100), stop)) {
    outcome = get();
  }
  RAYENV_TRY(outcome.status);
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
  RAYENV_TRY(rpc_.call("JobInfoGcsService/GetAllJobInfo", request, reply).status);
  if (reply.job_info_list().empty())
    return Status(RAYENV_NOT_FOUND, "GCS has no record of this job");
  const auto& job = reply.job_info_list(0);
  const auto& env = job.config().runtime_env_info();
  return Job{job.config().ray_namespace(),
             boost::algorithm::hex_lower(job.driver_address().node_id()),
             job.driver_pid(),
             job.is_dead(),
             env.runtime_env_config().eager_install() ? env.serialized_runtime_env() : "",
             env.serialized_runtime_env()};
}

Result<std::vector<NodeAddresses>> Gcs::live_nodes(const std::string& node_id) {
  constexpr size_t kDigits = 56;
  ray::rpc::GetAllNodeInfoRequest request;
  if (!node_id.empty()) {
    RAYENV_ASSIGN(id, raw_id(node_id, kDigits));
    request.add_node_selectors()->set_node_id(id);
  }
  ray::rpc::GetAllNodeInfoReply reply;
  RAYENV_TRY(rpc_.call("NodeInfoGcsService/GetAllNodeInfo", request, reply).status);
  if (reply.status().code() != 0) return error("GCS refused: " + reply.status().message());
  std::vector<NodeAddresses> nodes;
  for (const auto& node : reply.node_info_list()) {
    if (node.is_dead()) continue;
    nodes.push_back({node.node_manager_address(), node.node_manager_port(),
                     node.raylet_socket_name(), node.object_store_socket_name(),
                     boost::algorithm::hex_lower(node.node_id()), node.node_manager_hostname(),
                     node.runtime_env_agent_port()});
  }
  return nodes;
}

Result<NodeAddresses> Gcs::find_node(const std::string& node_id) {
  RAYENV_ASSIGN(nodes, live_nodes(node_id));
  const auto node = std::ranges::find(nodes, node_id, &NodeAddresses::node_id);
  if (node != nodes.end()) return *node;
  return Status(RAYENV_NOT_FOUND, "GCS does not list the node as alive")
      .hint("the node may be starting or stopping");
}

Result<std::string> Gcs::system_config() {
  ray::rpc::GetInternalConfigReply reply;
  const ray::rpc::GetInternalConfigRequest request;
  RAYENV_TRY(rpc_.call("InternalKVGcsService/GetInternalConfig", request, reply).status);
  return reply.config();
}

Result<bool> Gcs::add_key(const std::string& key) {
  ray::rpc::InternalKVPutRequest request;
  request.set_key(key);
  request.set_value("1");
  request.set_key_namespace(kOwnNamespace);
  ray::rpc::InternalKVPutReply reply;
  RAYENV_TRY(rpc_.call("InternalKVGcsService/InternalKVPut", request, reply).status);
  if (reply.status().code() != 0) return error("GCS refused: " + reply.status().message());
  return reply.added();
}

Status Gcs::remove_keys(const std::string& prefix) {
  ray::rpc::InternalKVDelRequest request;
  request.set_key(prefix);
  request.set_key_namespace(kOwnNamespace);
  request.set_del_by_prefix(true);
  ray::rpc::InternalKVDelReply reply;
  return rpc_.call("InternalKVGcsService/InternalKVDel", request, reply).status;
}

bool Gcs::refuses_caller() {
  ray::rpc::InternalKVGetRequest request;
  request.set_key(kOwnNamespace);
  ray::rpc::InternalKVGetReply reply;
  return rpc_.call("InternalKVGcsService/InternalKVGet", request, reply).is_unauthenticated;
}

Status Gcs::tell_driver(const std::string& job_id, const std::string& message) {
  ray::rpc::ReportJobErrorRequest request;
  auto& notice = *request.mutable_job_error();
  RAYENV_ASSIGN(id, raw_id(job_id, kJobDigits));
  notice.set_job_id(id);
  notice.set_type("rayenv");
  notice.set_error_message(message);
  notice.set_timestamp(unix_time());

  ray::rpc::ReportJobErrorReply reply;
  auto outcome = rpc_.call("ObservabilityPubSubService/ReportJobError", request, reply);
  if (outcome.is_unknown_method)
    outcome = rpc_.call("JobInfoGcsService/ReportJobError", request, reply);
  return outcome.status;
}

}  // namespace rayenv::agent
