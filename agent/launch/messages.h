// The messages on the launch socket. rayenv-launch, workers and templates connect to this socket.
//
// A worker's connection carries one request and its reply. The reply is an Acknowledgement unless
// the request's comment names another. Templates and forks keep their connections open.
#pragma once

#include "agent/ipc/message.h"

namespace rayenv::agent {

struct Acknowledgement {
  bool retire = false;  // In reply to a LeaseReport: the worker should exit once no task runs.
  RAYENV_MESSAGE(Acknowledgement, "ok", retire)
};

// From rayenv-launch: the raylet's command for a worker. The reply is a StartReply.
struct StartRequest {
  Strings argv;
  Strings env;            // NAME=VALUE.
  bool is_retry = false;  // An earlier host died without answering this request.
  RAYENV_MESSAGE(StartRequest, "start", argv, env, is_retry)
};

// Tells rayenv-launch to exit, because a fork has become the worker, or to exec this command.
struct StartReply {
  bool was_forked = false;
  std::string cwd = {};  // If empty, the worker stays in the raylet's working directory.
  Strings argv = {};
  Strings env = {};
  RAYENV_MESSAGE(StartReply, "exec", was_forked, cwd, argv, env)
};

// The worker has registered with the raylet.
struct WorkerRegistered {
  std::string worker_id;
  RAYENV_MESSAGE(WorkerRegistered, "registered", worker_id)
};

// The process is about to exit without having registered. A fork sends no worker id.
struct StartFailed {
  std::string worker_id;
  std::string cause;
  RAYENV_MESSAGE(StartFailed, "failed", worker_id, cause)
};

// The worker's lease or activity has changed. User code waits for the reply.
struct LeaseReport {
  std::string worker_id;
  std::string job_id;
  std::string grant;  // JSON. rayenv_call describes this field and the fields below.
  bool idle = false;
  uint64_t put_pending_bytes = 0;
  uint64_t put_total_bytes = 0;
  RAYENV_MESSAGE(LeaseReport, "report", worker_id, job_id, grant, idle, put_pending_bytes,
                 put_total_bytes)
};

// The worker is about to fail a lease, and the job's driver should be told why.
struct LeaseRefused {
  std::string job_id;
  std::string cause;
  RAYENV_MESSAGE(LeaseRefused, "refused", job_id, cause)
};

// A forked worker has left Ray's script, and Python is shutting down. The worker reads no reply.
struct ForkExiting {
  static constexpr const char* kType = "exiting";
};

// A forked worker has spent a noticeable time importing an installed module. It reads no reply.
struct SlowImport {
  std::string env_key;  // See ImportHistory.
  std::string module;
  double seconds = 0;
  Strings changed_variables;  // The variables that the worker had changed before the import.
  RAYENV_MESSAGE(SlowImport, "slow_import", env_key, module, seconds, changed_variables)
};

// A preload differs from what a plain worker would have imported. The worker has changed a variable
// that the preload had already read, or the worker's sys.path has its own copy of a package.
struct StalePreload {
  std::string env_key;
  std::string job_id;
  std::string module;
  std::string variable;
  std::string hidden_package;
  RAYENV_MESSAGE(StalePreload, "stale_preload", env_key, job_id, module, variable, hidden_package)
};

// A template has finished its imports. The agent then sends one byte for each fork that it wants.
struct TemplateLoaded {
  std::string template_id;
  std::string hazard;      // Why the template must not be forked, or empty.
  std::string blamed;      // The preload that caused the hazard, or empty.
  Strings preloaded;       // The preloads that the template has imported.
  std::string limitation;  // Why the preloads cannot serve other jobs or projects, or empty.
  Strings variables_read;  // Patterns for EnvDependencies.
  Strings sources;         // Pairs for TemplateSources.
  RAYENV_MESSAGE(TemplateLoaded, "template", template_id, hazard, blamed, preloaded, limitation,
                 variables_read, sources)
};

// A template opens a connection for the child that it is about to fork. The child sends
// ForkWaiting, gets ForkIdentity, and sends WorkerRegistered. It may send StartFailed in place of
// either message.
struct ForkCreated {
  std::string template_id;
  RAYENV_MESSAGE(ForkCreated, "fork", template_id)
};

struct ForkWaiting {
  pid_t pid = 0;
  Strings variables_read;
  // The top-level modules that the fork has imported or looked for, and the other names that it has
  // looked up in a project.
  Strings names;
  RAYENV_MESSAGE(ForkWaiting, "waiting", pid, variables_read, names)
};

// Turns a fork into one particular worker.
struct ForkIdentity {
  std::string cwd;
  std::string report_mode;  // As in the entry script's command line.
  pid_t process_group = 0;
  Strings args;
  Strings env;
  Strings changed_variables;  // The names in `env` whose values differ from the template's.
  Strings layer;              // See RAYENV_FACT_PYTHON_LAYER.
  std::string env_key;        // See ImportHistory.
  RAYENV_MESSAGE(ForkIdentity, "identity", cwd, report_mode, process_group, args, env,
                 changed_variables, layer, env_key)
};

}  // namespace rayenv::agent
