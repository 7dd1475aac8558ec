// The host's side of one hook call.
#pragma once

#include "agent/base/log.h"
#include "agent/base/process.h"
#include "agent/base/redact.h"
#include "agent/handover/crash_tracker.h"
#include "agent/plugins/edits.h"
#include "agent/plugins/idle_work.h"
#include "agent/ray/gcs.h"
#include "agent/runner/relay.h"
#include "agent/store/projects.h"

namespace rayenv::agent {

class Plugin;

using Facts = std::map<std::string, std::string>;

struct PluginSpec {
  const Plugin* plugin = nullptr;
  std::string spec;  // JSON object of the plugin's fields.
};

// The state that the hooks of one env, or of one worker, build up together. A worker's scope starts
// as a copy of its env's scope.
struct Scope {
  Edits edits;
  Facts facts;
  std::map<std::string, std::string> fact_owners;
  std::vector<std::shared_ptr<Store::Lease>> leases;
  bool outlasts_cluster = true;  // Every entry in `leases` outlasts the cluster.
  std::vector<std::shared_ptr<Project>> projects;
  Redactor redact;
  std::map<std::string, uint32_t> follows;  // RAYENV_FOLLOW_* flags, by plugin.
  bool retire = false;
  bool every_worker = false;
  std::vector<PluginSpec> enclosers;  // Plugins with an enclose hook whose create has succeeded.
};

// What a worker is doing under its grant, as in rayenv_call.
struct Activity {
  bool idle = false;
  uint64_t put_pending_bytes = 0;
  uint64_t put_total_bytes = 0;
};

// Returns the env id of a submitted job's job supervisor, if that actor runs on this node.
using SupervisorLookup = std::function<std::optional<std::string>(const std::string& job_id)>;

// The node's services, which every hook call can use.
struct Services {
  Store& store;
  IdleWork& idle_work;
  Gcs& gcs;
  Facts node_facts;
  std::vector<Edit> node_mounts;  // Paths that every enclosed process must see.
  std::chrono::seconds hook_timeout;
  std::string cluster;
  ProjectSettings projects;
  CrashTracker* crash_tracker = nullptr;
  SupervisorLookup supervisor_env_of = {};
};

// The members up to `activity` match the members of rayenv_call.
struct CallInputs {
  std::string spec = {};
  std::string runtime_env = {};
  std::string env_id = {};
  std::string job_id = {};
  std::string worker_id = {};
  std::string worker_type = {};
  std::string language = {};
  pid_t pid = 0;
  std::string grant = {};
  std::string entry_key = {};
  std::string entry_path = {};
  Activity activity = {};

  bool starts_job = false;  // The env is for one process, which will start a job's driver.
  std::stop_token stop = {};
  std::shared_ptr<const JobLog> log = std::make_shared<JobLog>();
  std::function<void(const std::string&)> notify = {};
  // The variables before any edit. Null means the node's variables.
  std::shared_ptr<const Environ> base_env = {};
};

// One call in progress. It lives on the stack of the thread that runs the hook.
class HostCall {
 public:
  HostCall(const Services& services, const Plugin& plugin, Hook hook, const CallInputs& inputs,
           Scope& scope);
  HostCall(const HostCall&) = delete;
  HostCall& operator=(const HostCall&) = delete;

  const rayenv_call* abi() const { return &abi_; }
  const HostRequestHandler& handler() const { return handler_; }
  // Converts the hook's code to a Status that names the plugin and contains no secret.
  Status finish(rayenv_code code) const;

 private:
  Result<HostReply> serve(const HostRequest& request) noexcept;
  // Runs a function that can fail. Returns nullopt if there is no function of that name.
  std::optional<Status> dispatch(const HostRequest& request, HostReply& reply);

  void log(Level level, std::string_view message) const;
  void notify(const std::string& message) const;
  std::string describe_launch() const;
  Status edit(const HostRequest& request);
  Status retire();
  Status set_fact(const std::string& name, const std::string& value);
  Result<std::string> get_fact(const std::string& name) const;
  Status run(const HostRequest& command, HostReply& reply) const;
  Result<ProcessSpec> enclosed(const ProcessSpec& command, const Strings& edited_names) const;
  Status open_entry(const HostRequest& entry, HostReply& reply);
  Result<fs::path> open_shelf();
  Store::Request store_request(const std::string& key, const std::string& label) const;
  Status publish_entry(const std::string& key);
  Result<fs::path> unpack(const std::string& uri, uint32_t flags);
  Result<fs::path> fetch_to_scope(const std::string& uri, uint32_t flags);
  Status only_in(std::initializer_list<Hook> hooks, const std::string& service) const;

  const Services& services_;
  const std::string& plugin_;
  const bool has_evict_hook_;
  const Hook hook_;
  const CallInputs& inputs_;
  Scope& scope_;
  HostRequestHandler handler_ = [this](const HostRequest& request) { return serve(request); };
  rayenv_call abi_;
  std::string error_;
  std::map<std::string, std::unique_ptr<Store::Lease>> unpublished_;
  Store::Shelf shelf_;
};

}  // namespace rayenv::agent
