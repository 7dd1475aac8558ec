#include "agent/server/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <cmath>
#include <rayenv/value.hpp>

#include "agent/base/process.h"
#include "agent/ipc/unix_listener.h"
#include "proto/rayenv.grpc.pb.h"

namespace rayenv::agent {
namespace {

using Context = grpc::ServerContext;

grpc::Status to_grpc(const Status& status) {
  if (status.ok()) return grpc::Status::OK;
  // The message travels in a header, and clients refuse more than 8 KiB of escaped headers.
  return {status.code() == RAYENV_NOT_FOUND ? grpc::NOT_FOUND : grpc::FAILED_PRECONDITION,
          to_utf8(status.message().substr(0, 2500))};
}

}  // namespace

class GrpcServer::Service final : public v1::Agent::Service {
 public:
  Service(const NodeStatus& status, WorkerStarter& starter, std::string python)
      : status_(status), starter_(starter), python_(std::move(python)) {}

  Status start(UniqueFd listener) {
    grpc_init();  // Never undone: after a large reply, gRPC's own shutdown takes 10 s.
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(16 << 20);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_) return error("cannot start the gRPC server");
    listener_.open(std::move(listener), "gRPC", [this](const UniqueFd& connection, pid_t) {
      ::fcntl(connection.get(), F_SETFL, O_NONBLOCK);
      const int copy = ::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0);  // gRPC closes the copy.
      if (copy >= 0) grpc::AddInsecureChannelFromFd(server_.get(), copy);
    });
    return {};
  }

  void stop() {
    listener_.close();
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
    status_.fill(*reply);
    return grpc::Status::OK;
  }

  grpc::Status ListPlugins(Context* /*context*/, const v1::ListPluginsRequest* /*request*/,
                           v1::ListPluginsReply* reply) override {
    status_.fill(*reply);
    return grpc::Status::OK;
  }

  grpc::Status ListEnvironments(Context* /*context*/,
                                const v1::ListEnvironmentsRequest* /*request*/,
                                v1::ListEnvironmentsReply* reply) override {
    status_.fill(*reply);
    return grpc::Status::OK;
  }

  grpc::Status ListWorkers(Context* /*context*/, const v1::ListWorkersRequest* /*request*/,
                           v1::ListWorkersReply* reply) override {
    status_.fill(*reply);
    return grpc::Status::OK;
  }

  grpc::Status ListTemplates(Context* /*context*/, const v1::ListTemplatesRequest* /*request*/,
                             v1::ListTemplatesReply* reply) override {
    status_.fill(*reply);
    return grpc::Status::OK;
  }

 private:
  Status create(const Context& context, const v1::CreateForWorkerRequest& request,
                v1::CreateForWorkerReply& reply) {
    RAYENV_TRY(check_id("worker_id", request.worker_id()));
    const auto base = std::make_shared<const Environ>(
        request.env().empty() ? node_environ()
                              : Environ(request.env().begin(), request.env().end()));
    WorkerStart start{.command = {}, .variables = base, .job_id = request.job_id()};
    start.command.python = python_;
    start.command.args = {request.args().begin(), request.args().end()};
    start.command.worker_id = request.worker_id();
    if (!request.serialized_runtime_env().empty()) {
      RAYENV_ASSIGN(spec, EnvSpec::parse(request.serialized_runtime_env()));
      RAYENV_ASSIGN(env, envs_.acquire(spec, {request.job_id(), request.setup_timeout_seconds()}));
      start.env = std::move(env);
    }
    // A caller that cancelled during the setup may already have sent DeleteForWorker.
    if (context.IsCancelled()) return error("the caller cancelled the request");
    RAYENV_ASSIGN(launch, starter_.start(start));
    reply.mutable_argv()->Add(launch.argv.begin(), launch.argv.end());
    reply.mutable_env()->insert(launch.variables.begin(), launch.variables.end());
    reply.set_cwd(launch.cwd);
    reply.set_report_tasks((launch.follows & RAYENV_FOLLOW_TASKS) != 0);
    reply.set_report_puts((launch.follows & RAYENV_FOLLOW_PUTS) != 0);
    return {};
  }

  const NodeStatus& status_;
  EnvManager& envs_ = status_.envs;
  WorkerRegistry& workers_ = status_.workers;
  WorkerStarter& starter_;
  const std::string python_;
  std::unique_ptr<grpc::Server> server_;
  UnixListener listener_;
};

GrpcServer::GrpcServer(const NodeStatus& status, WorkerStarter& starter, std::string python)
    : service_(std::make_unique<Service>(status, starter, std::move(python))) {}

GrpcServer::~GrpcServer() = default;

Status GrpcServer::start(UniqueFd listener) { return service_->start(std::move(listener)); }

void GrpcServer::stop() { service_->stop(); }

}  // namespace rayenv::agent
