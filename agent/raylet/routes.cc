#include "agent/raylet/routes.h"

#include "agent/env/context.h"
#include "agent/plugins/enclosure.h"
#include "agent/server/status_route.h"
#include "proto/raylet.pb.h"

namespace rayenv::agent {
namespace {

// Ray Client's proxy starts its server through Ray's own shim, and never sends a delete.
constexpr std::string_view kClientServer = "client_server";
// A request fails after this many host deaths, even if no hook can be blamed. The limit is high
// because other requests may have caused some of the deaths.
constexpr int kMostDeaths = 10;
constexpr std::string_view kCreateRoute = "/get_or_create_runtime_env";
constexpr std::string_view kReleaseRoute = "/delete_runtime_env_if_possible";
constexpr std::string_view kListRoute = "/get_runtime_envs_info";
// Merely parsing a larger request would hold up the other requests in its batch.
constexpr size_t kLargestBatchedBody = 65536;

using CreateRequest = ray::rpc::GetOrCreateRuntimeEnvRequest;
using CreateReply = ray::rpc::GetOrCreateRuntimeEnvReply;

template <class Reply>
RayletAnswer failure(const Status& status) {
  Reply reply;
  reply.set_status(ray::rpc::AGENT_RPC_STATUS_FAILED);
  reply.set_error_message(to_utf8(status.message()));
  return {200, reply.SerializeAsString()};
}

std::string reply_with(const std::string& context) {
  CreateReply reply;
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

std::optional<RayletAnswer> RayletRoutes::handle(const HttpRequest& request, int deaths,
                                                 bool may_wait) const {
  const auto& path = request.path;
  const bool changes_references = path == kCreateRoute || path == kReleaseRoute;
  if (!may_wait && (!changes_references || request.body.size() > kLargestBatchedBody)) return {};
  if (request.method == kTakeBack) {
    return RayletAnswer{.lost = references_.drop(request.body).value_or(nullptr)};
  }
  if (request.method == kPing) {
    // These look-ups take the locks that every worker's start needs, so a ping detects a deadlock.
    (void)envs_.find("");
    (void)references_.drop("");
    (void)status_.workers.info("");
    return RayletAnswer{};
  }
  const auto refusal =
      path == kStatusRoute
          ? check_status_request(credentials_, status_.node.node_id, request.authorization)
          : credentials_.check(request.authorization);
  if (refusal) return RayletAnswer{refusal->status, refusal->text};
  if (!changes_references && path != kListRoute && path != kStatusRoute) {
    return RayletAnswer{404, "no such route\n"};
  }
  if (request.method != "POST") return RayletAnswer{405, "this route takes POST\n"};
  if (deaths >= kMostDeaths) {
    const auto status =
        error("[Node " + node_address_ + "] the agent died " + std::to_string(deaths) +
              " times while it worked on this request")
            .hint("runtime_env_agent.log on that node says how; the node may be out of memory");
    return path == kCreateRoute ? failure<CreateReply>(status)
                                : RayletAnswer{500, status.message()};
  }
  if (path == kCreateRoute) return create(request.body, may_wait);
  if (path == kReleaseRoute) return release(request.body, may_wait);
  return path == kListRoute ? list(request.body) : RayletAnswer{200, status_.json()};
}

std::optional<RayletAnswer> RayletRoutes::create(const std::string& body, bool may_wait) const {
  CreateRequest request;
  if (!request.ParseFromString(body)) return failure<CreateReply>(malformed(request));
  const auto refuse = [&](const Status& status) {
    return failure<CreateReply>(error("[Node " + node_address_ + "] " + status.message()));
  };
  const auto spec = EnvSpec::parse(request.serialized_runtime_env());
  if (!spec.ok()) return refuse(spec.status());
  const bool is_client_server = request.source_process() == kClientServer;

  std::optional<OpenSetups::Ticket> ticket;
  auto env = find_ready_env(request, *spec);
  if (!env) {
    if (!may_wait) return {};
    if (!is_client_server) ticket.emplace(open_, request.job_id(), spec->id);
    const auto built = set_up_env(request, *spec, ticket ? ticket->stop() : std::stop_token());
    if (!built.ok()) return refuse(built.status());
    env = *built;
  }
  if (const auto status = failures_.check(env->spec.id); !status.ok()) return refuse(status);
  if (is_client_server) return serve_client_server(request.job_id(), env);

  status_.templates.expect_worker();
  RayletAnswer answer{200, reply_with(make_handle(env->spec.id))};
  const auto add_reference = [&] {
    references_.add(env);
    answer.gained = env;
  };
  if (ticket) {
    ticket->complete(add_reference);
  } else {
    add_reference();
  }
  return answer;
}

EnvRef RayletRoutes::find_ready_env(const CreateRequest& request, const EnvSpec& spec) const {
  const auto& config = request.runtime_env_config();
  if (request.source_process() == kClientServer || config.log_files_size() > 0 ||
      config.setup_timeout_seconds() < -1 ||
      submitted_jobs_.may_be_job_supervisor(request.job_id(), request.serialized_runtime_env())) {
    return nullptr;
  }
  return envs_.acquire_again(spec.id, request.job_id());
}

Result<EnvRef> RayletRoutes::set_up_env(const CreateRequest& request, const EnvSpec& spec,
                                        std::stop_token stop) const {
  const auto& config = request.runtime_env_config();
  const bool starts_job =
      request.source_process() == kClientServer ||
      submitted_jobs_.is_job_supervisor(request.job_id(), request.serialized_runtime_env());
  // A process that starts a job has no driver to warn. That job asks for the env again.
  if (!starts_job) mixed_cluster_.note_request(request.job_id(), spec);
  return envs_.acquire(spec, {request.job_id(),
                              config.setup_timeout_seconds(),
                              {config.log_files().begin(), config.log_files().end()},
                              starts_job,
                              std::move(stop)});
}

RayletAnswer RayletRoutes::serve_client_server(const std::string& job_id, const EnvRef& env) const {
  const auto edits = enclose_command(
      env->scope, {.runtime_env = env->spec.text, .env_id = env->spec.id, .language = "python"});
  if (!edits.ok()) return failure<CreateReply>(edits.status());
  // The job id of a Ray Client server contains its port, so a later server on that port replaces
  // this env.
  references_.hold_by_name(job_id, env);
  return {200, reply_with(stock_context(*edits, python_))};
}

std::optional<RayletAnswer> RayletRoutes::release(const std::string& body, bool may_wait) const {
  using Reply = ray::rpc::DeleteRuntimeEnvIfPossibleReply;
  ray::rpc::DeleteRuntimeEnvIfPossibleRequest request;
  if (!request.ParseFromString(body)) return failure<Reply>(malformed(request));
  if (request.source_process() == kClientServer) return RayletAnswer{};
  const auto spec = EnvSpec::parse(request.serialized_runtime_env());
  if (!spec.ok()) return failure<Reply>(spec.status());
  if (open_.has(spec->id)) {
    if (!may_wait) return {};
    if (open_.take_early_delete(spec->id)) return RayletAnswer{};
  }
  const auto lost = references_.drop(spec->id);
  if (!lost.ok() && !may_wait) return {};  // The matching create may be earlier in the same batch.
  return lost.ok() ? RayletAnswer{.lost = *lost} : failure<Reply>(lost.status());
}

RayletAnswer RayletRoutes::list(const std::string& body) const {
  ray::rpc::GetRuntimeEnvsInfoRequest request;
  if (!request.ParseFromString(body)) return {400, malformed(request).message()};
  std::vector<EnvInfo> envs;
  for (auto& setup : references_.list_envs()) {
    // Ray expects one setup per env. An env's setups are adjacent in the list, so keep the first.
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
