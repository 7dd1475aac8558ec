#include "agent/raylet/routes.h"

#include "agent/env/context.h"
#include "agent/plugins/enclosure.h"
#include "agent/server/status_route.h"
#include "proto/raylet.pb.h"

namespace rayenv::agent {
namespace {

// Ray Client's proxy starts its server through Ray's own shim, and never sends a delete.
constexpr std::string_view kClientServer = "client_server";
// For deaths that no hook can be blamed for. Others' requests may have caused some.
constexpr int64_t kMostDeaths = 10;
constexpr std::string_view kCreateRoute = "/get_or_create_runtime_env";
constexpr std::string_view kReleaseRoute = "/delete_runtime_env_if_possible";
// Merely reading a larger request would hold up the others.
constexpr size_t kLargestAtOnce = 65536;

template <class Reply>
RayletAnswer failure(const Status& status) {
  Reply reply;
  reply.set_status(ray::rpc::AGENT_RPC_STATUS_FAILED);
  reply.set_error_message(to_utf8(status.message()));
  return {200, reply.SerializeAsString()};
}

std::string reply_with(const std::string& context) {
  ray::rpc::GetOrCreateRuntimeEnvReply reply;
  reply.set_serialized_runtime_env_context(context);
  return reply.SerializeAsString();
}

Status malformed(const google::protobuf::Message& message) {
  return error("malformed request: the body is not a " + message.GetTypeName());
}

}  // namespace

RayletRoutes::RayletRoutes(const NodeStatus& status, OpenSetups& open, StartFailures& failures,
                           SubmittedJobs& submitted_jobs, MixedCluster& mixed_cluster,
                           Credentials credentials, std::string node_address, std::string python)
    : status_(status),
      open_(open),
      failures_(failures),
      submitted_jobs_(submitted_jobs),
      mixed_cluster_(mixed_cluster),
      credentials_(std::move(credentials)),
      node_address_(std::move(node_address)),
      python_(std::move(python)) {}

RayletAnswer RayletRoutes::handle(const HttpRequest& request, int64_t deaths) const {
  if (request.method == kTakeBack) {
    return {.lost = envs_.drop_reference(request.body).value_or(nullptr)};
  }
  if (request.method == kPing) {
    // These look-ups take the locks that every worker's start needs, so a deadlock shows too.
    (void)envs_.find("");
    (void)status_.workers.info("");
    return {};
  }
  const auto refusal =
      request.path == kStatusRoute
          ? check_status_request(credentials_, status_.node.node_id, request.authorization)
          : credentials_.check(request.authorization);
  if (refusal) return {refusal->status, refusal->text};
  const auto route = request.path == kCreateRoute               ? &RayletRoutes::create
                     : request.path == kReleaseRoute            ? &RayletRoutes::release
                     : request.path == "/get_runtime_envs_info" ? &RayletRoutes::list
                     : request.path == kStatusRoute             ? &RayletRoutes::report
                                                                : nullptr;
  if (route == nullptr) return {404, "no such route\n"};
  if (request.method != "POST") return {405, "this route takes POST\n"};
  if (deaths >= kMostDeaths) {
    const auto status =
        error("[Node " + node_address_ + "] the agent died " + std::to_string(deaths) +
              " times while it worked on this request")
            .hint("runtime_env_agent.log on that node says how; the node may be out of memory");
    if (route != &RayletRoutes::create) return {500, status.message()};
    return failure<ray::rpc::GetOrCreateRuntimeEnvReply>(status);
  }
  return (this->*route)(request.body);
}

std::optional<RayletAnswer> RayletRoutes::handle_at_once(const HttpRequest& request) const {
  if (request.method != "POST" || request.body.size() > kLargestAtOnce ||
      credentials_.check(request.authorization)) {
    return {};
  }
  if (request.path == kCreateRoute) return create_at_once(request.body);
  if (request.path == kReleaseRoute) return release_at_once(request.body);
  return {};
}

std::optional<RayletAnswer> RayletRoutes::create_at_once(const std::string& body) const {
  ray::rpc::GetOrCreateRuntimeEnvRequest request;
  if (!request.ParseFromString(body) || request.source_process() == kClientServer) return {};
  const auto& config = request.runtime_env_config();
  if (config.log_files_size() > 0 || config.setup_timeout_seconds() < -1) return {};
  const auto& text = request.serialized_runtime_env();
  const auto spec = EnvSpec::parse(text);
  if (!spec.ok() || submitted_jobs_.may_be_job_supervisor(request.job_id(), text)) return {};
  const auto env = envs_.acquire_again(spec->id, request.job_id());
  if (!env || !failures_.check(env->spec.id).ok()) return {};
  envs_.add_reference(env);
  return RayletAnswer{200, reply_with(make_handle(env->spec.id)), env};
}

std::optional<RayletAnswer> RayletRoutes::release_at_once(const std::string& body) const {
  ray::rpc::DeleteRuntimeEnvIfPossibleRequest request;
  if (!request.ParseFromString(body) || request.source_process() == kClientServer) return {};
  const auto spec = EnvSpec::parse(request.serialized_runtime_env());
  if (!spec.ok() || open_.has(spec->id)) return {};
  const auto lost = envs_.drop_reference(spec->id);
  if (!lost.ok()) return {};
  return RayletAnswer{.lost = *lost};
}

RayletAnswer RayletRoutes::create(const std::string& body) const {
  using Reply = ray::rpc::GetOrCreateRuntimeEnvReply;
  ray::rpc::GetOrCreateRuntimeEnvRequest request;
  if (!request.ParseFromString(body)) return failure<Reply>(malformed(request));
  const auto refuse = [&](const Status& status) {
    return failure<Reply>(error("[Node " + node_address_ + "] " + status.message()));
  };
  const auto parsed = EnvSpec::parse(request.serialized_runtime_env());
  if (!parsed.ok()) return refuse(parsed.status());
  const auto& config = request.runtime_env_config();
  const bool is_client_server = request.source_process() == kClientServer;
  std::optional<OpenSetups::Ticket> ticket;
  if (!is_client_server) ticket.emplace(open_, request.job_id(), parsed->id);
  const bool starts_job =
      is_client_server ||
      submitted_jobs_.is_job_supervisor(request.job_id(), request.serialized_runtime_env());
  // The job that this process starts has a driver to tell, and asks for the env again.
  if (!starts_job) mixed_cluster_.note_request(request.job_id(), *parsed);
  const auto env = envs_.acquire(*parsed, {request.job_id(),
                                           config.setup_timeout_seconds(),
                                           {config.log_files().begin(), config.log_files().end()},
                                           starts_job,
                                           ticket ? ticket->stop() : std::stop_token()});
  const auto status = env.ok() ? failures_.check((*env)->spec.id) : env.status();
  if (!status.ok()) return refuse(status);

  if (!ticket) {
    const auto& spec = (*env)->spec;
    const auto edits = enclose_command(
        (*env)->scope, {.runtime_env = spec.text, .env_id = spec.id, .language = "python"});
    if (!edits.ok()) return failure<Reply>(edits.status());
    envs_.keep(request.job_id(), *env);  // That holds the server's port.
    return {200, reply_with(stock_context(*edits, python_))};
  }
  const bool is_counted = ticket->settle([&] { envs_.add_reference(*env); });
  return {200, reply_with(make_handle((*env)->spec.id)), is_counted ? *env : nullptr};
}

RayletAnswer RayletRoutes::release(const std::string& body) const {
  using Reply = ray::rpc::DeleteRuntimeEnvIfPossibleReply;
  ray::rpc::DeleteRuntimeEnvIfPossibleRequest request;
  if (!request.ParseFromString(body)) return failure<Reply>(malformed(request));
  if (request.source_process() == kClientServer) return {};
  const auto spec = EnvSpec::parse(request.serialized_runtime_env());
  if (spec.ok() && open_.take_early_delete(spec->id)) return {};
  const auto lost = spec.ok() ? envs_.drop_reference(spec->id) : spec.status();
  return lost.ok() ? RayletAnswer{.lost = *lost} : failure<Reply>(lost.status());
}

RayletAnswer RayletRoutes::list(const std::string& body) const {
  ray::rpc::GetRuntimeEnvsInfoRequest request;
  if (!request.ParseFromString(body)) return {400, malformed(request).message()};
  std::vector<EnvInfo> envs;
  for (auto& setup : envs_.list()) {
    // Ray knows of one setup for each env. Those of one env are listed together.
    if (envs.empty() || envs.back().spec.text != setup.spec.text) envs.push_back(std::move(setup));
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
