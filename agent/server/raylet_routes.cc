#include "agent/server/raylet_routes.h"

#include "agent/env/context.h"
#include "agent/plugins/enclosure.h"
#include "proto/raylet.pb.h"

namespace rayenv::agent {
namespace {

// Ray Client's proxy starts its server through Ray's own shim, and never sends a delete.
constexpr std::string_view kClientServer = "client_server";

template <class Reply>
HttpResponse failure(const Status& status) {
  Reply reply;
  reply.set_status(ray::rpc::AGENT_RPC_STATUS_FAILED);
  reply.set_error_message(to_utf8(status.message()));
  return {200, reply.SerializeAsString()};
}

Status malformed(const google::protobuf::Message& message) {
  return error("malformed request: the body is not a " + message.GetTypeName());
}

}  // namespace

RayletRoutes::RayletRoutes(EnvManager& envs, StartFailures& failures, Supervisors& supervisors,
                           Credentials credentials, std::string node_address, std::string python)
    : envs_(envs),
      failures_(failures),
      supervisors_(supervisors),
      credentials_(std::move(credentials)),
      node_address_(std::move(node_address)),
      python_(std::move(python)) {}

HttpResponse RayletRoutes::handle(const HttpRequest& request) const {
  if (!credentials_.token.empty()) {
    if (request.authorization.empty()) return {401, "this cluster needs its token\n"};
    if (!credentials_.accepts(request.authorization)) return {403, "the token is wrong\n"};
  }
  const auto route = request.path == "/get_or_create_runtime_env"        ? &RayletRoutes::create
                     : request.path == "/delete_runtime_env_if_possible" ? &RayletRoutes::release
                     : request.path == "/get_runtime_envs_info"          ? &RayletRoutes::list
                                                                         : nullptr;
  if (route == nullptr) return {404, "no such route\n"};
  if (request.method != "POST") return {405, "this route takes POST\n"};
  return (this->*route)(request.body);
}

HttpResponse RayletRoutes::create(const std::string& body) const {
  using Reply = ray::rpc::GetOrCreateRuntimeEnvReply;
  ray::rpc::GetOrCreateRuntimeEnvRequest request;
  if (!request.ParseFromString(body)) return failure<Reply>(malformed(request));
  const auto& config = request.runtime_env_config();
  const bool starts_job = request.source_process() == kClientServer ||
                          supervisors_.is_one(request.job_id(), request.serialized_runtime_env());
  const auto env = envs_.acquire(
      {request.serialized_runtime_env(),
       request.job_id(),
       config.setup_timeout_seconds(),
       {config.log_files().begin(), config.log_files().end()},
       starts_job,
       starts_job ? "" : supervisors_.tenant_of(request.job_id(), envs_.has_job_starters())});
  const auto status = env.ok() ? failures_.check((*env)->spec.id) : env.status();
  if (!status.ok()) {
    return failure<Reply>(error("[Node " + node_address_ + "] " + status.message()));
  }

  Reply reply;
  if (request.source_process() == kClientServer) {
    const auto& spec = (*env)->spec;
    const auto edits = enclose_command(
        (*env)->scope, {.runtime_env = spec.text, .env_id = spec.id, .language = "python"});
    if (!edits.ok()) return failure<Reply>(edits.status());
    envs_.keep(request.job_id(), *env);  // That holds the server's port.
    reply.set_serialized_runtime_env_context(stock_context(*edits, python_));
    return {200, reply.SerializeAsString()};
  }
  envs_.add_reference(*env);
  const auto& id = (*env)->spec.id;
  reply.set_serialized_runtime_env_context(make_handle(id));
  // The raylet repeats a request whose connection dropped, and will send only one delete.
  return {200, reply.SerializeAsString(), [this, id] { (void)envs_.drop_reference(id); }};
}

HttpResponse RayletRoutes::release(const std::string& body) const {
  using Reply = ray::rpc::DeleteRuntimeEnvIfPossibleReply;
  ray::rpc::DeleteRuntimeEnvIfPossibleRequest request;
  if (!request.ParseFromString(body)) return failure<Reply>(malformed(request));
  if (request.source_process() == kClientServer) return {};
  const auto spec = EnvSpec::parse(request.serialized_runtime_env());
  const auto status = spec.ok() ? envs_.drop_reference(spec->id) : spec.status();
  return status.ok() ? HttpResponse{} : failure<Reply>(status);
}

HttpResponse RayletRoutes::list(const std::string& body) const {
  ray::rpc::GetRuntimeEnvsInfoRequest request;
  if (!request.ParseFromString(body)) return {400, malformed(request).message()};
  std::vector<EnvInfo> envs;
  for (auto& setup : envs_.list()) {
    // Ray knows of one setup for each env. Those of one env are listed together.
    if (!envs.empty() && envs.back().spec.text == setup.spec.text) {
      envs.back().references += setup.references;
    } else {
      envs.push_back(std::move(setup));
    }
  }
  ray::rpc::GetRuntimeEnvsInfoReply reply;
  reply.set_total(static_cast<int64_t>(envs.size()));
  for (const auto& env : envs) {
    if (request.has_limit() && reply.runtime_env_states_size() == request.limit()) break;
    auto& state = *reply.add_runtime_env_states();
    state.set_runtime_env(env.spec.text);
    state.set_ref_cnt(env.references);
    if (env.state == "building") continue;
    state.set_success(env.error.empty());
    if (!env.error.empty()) state.set_error(env.error);
    state.set_creation_time_ms(env.setup_time.count());
  }
  return {200, reply.SerializeAsString()};
}

}  // namespace rayenv::agent
