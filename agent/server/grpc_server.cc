#include "agent/server/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <cmath>
#include <rayenv/value.hpp>

#include "agent/base/process.h"
#include "agent/server/door.h"
#include "proto/rayenv.grpc.pb.h"

namespace rayenv::agent {
namespace {

using Context = grpc::ServerContext;

grpc::Status to_grpc(const Status& status) {
  if (status.ok()) return grpc::Status::OK;
  // The message travels in a header, and clients refuse more than 8 KiB of those, once escaped.
  return {status.code() == RAYENV_NOT_FOUND ? grpc::NOT_FOUND : grpc::FAILED_PRECONDITION,
          to_utf8(status.message().substr(0, 2500))};
}

void show_facts(const Facts& facts, google::protobuf::Map<std::string, std::string>& shown) {
  for (const auto& [name, value] : facts) {
    if (!name.starts_with('.')) shown[name] = value;
  }
}

void fill(const PluginSet& plugins, v1::ListPluginsReply& reply) {
  for (const auto& plugin : plugins.in_order()) {
    auto& out = *reply.add_plugins();
    out.set_name(plugin->name());
    out.set_version(plugin->version());
    out.set_abi(plugin->abi());
    out.set_priority(static_cast<int32_t>(plugin->priority()));
    out.mutable_fields()->Add(plugin->fields().begin(), plugin->fields().end());
    out.set_path(to_utf8(plugin->file()));
    out.set_origin(to_utf8(plugin->config().source));
    out.set_in_process(plugin->in_process());
    for (const auto& option : plugin->declarations().list_options(plugin->config().options)) {
      auto& shown = *out.add_options();
      shown.set_name(option.name);
      shown.set_description(option.description);
      shown.set_value(option.value);
      shown.set_is_set(option.is_set);
    }
    for (const auto& [field, schema] : plugin->declarations().field_schemas) {
      (*out.mutable_field_schemas())[field] = to_json_text(schema.json());
    }
  }
}

}  // namespace

class GrpcServer::Service final : public v1::Agent::Service {
 public:
  Service(const PluginSet& plugins, EnvManager& envs, WorkerRegistry& workers)
      : plugins_(plugins), envs_(envs), workers_(workers) {}

  Status start(NodeInfo node, UniqueFd listener) {
    node_ = std::move(node);
    grpc_init();  // Never undone: after a large reply, gRPC's own shutdown takes 10 s.
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(16 << 20);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_) return error("cannot start the gRPC server");
    door_.open(std::move(listener), "gRPC", [this](const UniqueFd& connection, pid_t) {
      ::fcntl(connection.get(), F_SETFL, O_NONBLOCK);
      const int copy = ::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0);  // gRPC closes it.
      if (copy >= 0) grpc::AddInsecureChannelFromFd(server_.get(), copy);
    });
    return {};
  }

  void stop() {
    door_.close();
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
    server_ = nullptr;
  }

  grpc::Status CreateForWorker(Context* context, const v1::CreateForWorkerRequest* request,
                               v1::CreateForWorkerReply* reply) override {
    return to_grpc(create(*context, *request, *reply));
  }

  grpc::Status AttachWorker(Context* /*context*/, const v1::AttachWorkerRequest* request,
                            v1::AttachWorkerReply* /*reply*/) override {
    auto pidfd = open_pidfd(request->pid());
    if (!pidfd.ok()) return to_grpc(pidfd.status());
    return to_grpc(workers_.attach(request->worker_id(), {request->pid(), std::move(*pidfd)}));
  }

  grpc::Status UpdateForWorker(Context* /*context*/, const v1::UpdateForWorkerRequest* request,
                               v1::UpdateForWorkerReply* reply) override {
    Json grant = Json::object();
    for (const auto& [name, amount] : request->grant()) {
      if (!std::isfinite(amount) || amount < 0) {
        return to_grpc(error("grant." + name + " must be a number that is not negative"));
      }
      grant[name] = amount;
    }
    const Activity activity{request->idle(), request->put_pending_bytes(),
                            request->put_total_bytes()};
    const auto retire =
        workers_.update(request->worker_id(), {request->job_id(), to_json_text(grant), activity});
    reply->set_retire(retire.value_or(false));
    return to_grpc(retire.status());
  }

  grpc::Status DeleteForWorker(Context* /*context*/, const v1::DeleteForWorkerRequest* request,
                               v1::DeleteForWorkerReply* /*reply*/) override {
    return to_grpc(workers_.remove(request->worker_id()));
  }

  grpc::Status GetNode(Context* /*context*/, const v1::GetNodeRequest* /*request*/,
                       v1::Node* reply) override {
    reply->set_node_id(node_.node_id);
    reply->set_gcs_address(node_.gcs_address);
    reply->set_ray_version(node_.ray_version);
    reply->set_rayenv_version(RAYENV_VERSION);
    reply->set_grpc_socket(to_utf8(node_.grpc_socket));
    reply->set_log_dir(to_utf8(node_.log_dir));
    reply->set_http_port(node_.http_port);
    reply->set_pid(::getpid());
    return grpc::Status::OK;
  }

  grpc::Status ListPlugins(Context* /*context*/, const v1::ListPluginsRequest* /*request*/,
                           v1::ListPluginsReply* reply) override {
    fill(plugins_, *reply);
    return grpc::Status::OK;
  }

  grpc::Status ListEnvironments(Context* /*context*/,
                                const v1::ListEnvironmentsRequest* /*request*/,
                                v1::ListEnvironmentsReply* reply) override {
    for (const auto& env : envs_.list()) {
      auto& out = *reply->add_environments();
      out.set_id(env.spec.id);
      out.set_state(env.state);
      out.mutable_fields()->Add(env.spec.fields.begin(), env.spec.fields.end());
      out.set_references(env.references);
      out.set_setup_seconds(std::chrono::duration<double>(env.setup_time).count());
      out.set_error(env.error);
      show_facts(env.facts, *out.mutable_facts());
    }
    return grpc::Status::OK;
  }

  grpc::Status ListWorkers(Context* /*context*/, const v1::ListWorkersRequest* /*request*/,
                           v1::ListWorkersReply* reply) override {
    for (const auto& worker : workers_.list()) {
      auto& out = *reply->add_workers();
      out.set_id(worker.id);
      out.set_pid(worker.pid);
      out.set_job_id(worker.job_id);
      out.set_env_id(worker.env_id);
      out.set_type(worker.type);
      out.set_warm(worker.warm);
      out.mutable_plugins()->Add(worker.plugins.begin(), worker.plugins.end());
      show_facts(worker.facts, *out.mutable_facts());
    }
    return grpc::Status::OK;
  }

 private:
  Status create(const Context& context, const v1::CreateForWorkerRequest& request,
                v1::CreateForWorkerReply& reply) {
    RAYENV_TRY(check_id("worker_id", request.worker_id()));
    const auto base = std::make_shared<const Environ>(
        request.env().empty() ? node_environ()
                              : Environ(request.env().begin(), request.env().end()));
    WorkerRequest worker{.id = request.worker_id(), .job_id = request.job_id(), .base_env = base};
    if (!request.serialized_runtime_env().empty()) {
      RAYENV_ASSIGN(spec, EnvSpec::parse(request.serialized_runtime_env()));
      RAYENV_ASSIGN(env, envs_.acquire(spec, {request.job_id(), request.setup_timeout_seconds()}));
      worker.env = std::move(env);
    }
    // A caller that gave up during the setup may already have sent its delete.
    if (context.IsCancelled()) return error("the caller has gone");
    RAYENV_ASSIGN(launch, workers_.create(std::move(worker)));
    for (const auto& word : launch.edits.python_command(node_.python)) reply.add_argv(word);
    reply.mutable_argv()->Add(request.args().begin(), request.args().end());
    const auto variables = launch.edits.worker_env(*base);
    reply.mutable_env()->insert(variables.begin(), variables.end());
    reply.set_cwd(launch.edits.cwd());
    reply.set_report_tasks((launch.follows & RAYENV_FOLLOW_TASKS) != 0);
    reply.set_report_puts((launch.follows & RAYENV_FOLLOW_PUTS) != 0);
    return {};
  }

  const PluginSet& plugins_;
  EnvManager& envs_;
  WorkerRegistry& workers_;
  NodeInfo node_;
  std::unique_ptr<grpc::Server> server_;
  Door door_;
};

GrpcServer::GrpcServer(const PluginSet& plugins, EnvManager& envs, WorkerRegistry& workers)
    : service_(std::make_unique<Service>(plugins, envs, workers)) {}

GrpcServer::~GrpcServer() = default;

Status GrpcServer::start(NodeInfo node, UniqueFd listener) {
  return service_->start(std::move(node), std::move(listener));
}

void GrpcServer::stop() { service_->stop(); }

std::string serialize_plugins(const PluginSet& plugins) {
  v1::ListPluginsReply reply;
  fill(plugins, reply);
  return reply.SerializeAsString();
}

}  // namespace rayenv::agent
