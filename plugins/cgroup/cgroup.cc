// The cgroup plugin. It serves the field `cgroup`, which lists a worker's limits, and the field
// `resource_control`, which derives the limits from the worker's grant.
#include <rayenv/sdk.hpp>

#include "managers/managers.h"
#include "policy/options.h"
#include "policy/request.h"
#include "worker/limited_worker.h"

namespace rayenv::cgroup {
namespace {

// Deletes replayed after a crash read these facts, so their names and values are a stored format.
constexpr const char* kManagerFact = "cgroup.manager";
constexpr const char* kPlaceFact = ".cgroup.place";
constexpr const char* kStateFact = ".cgroup.state";
constexpr const char* kPutReportsFact = ".cgroup.put_reports";
// Tells a wrapper, such as podman, why it must not set a memory limit below the worker's cgroup.
constexpr const char* kNoMemoryLimitFact = ".cgroup.no_memory_limit";

// The hooks check the values, since a schema cannot describe sizes and devices.
constexpr const char* kFieldSchemas = R"({
  "cgroup": {"type": "object", "description": "name limits, as in {\"memory\": \"512Mi\"}"},
  "resource_control": {"description": "a dict with the key enable"}
})";

NodeProcesses node_of(const Call& call) {
  const auto raylet = to_number(call.fact(RAYENV_FACT_NODE_RAYLET_PID).value_or(""));
  return {.started = !call.fact(RAYENV_FACT_NODE_ID).value_or("").empty(),
          .raylet = static_cast<pid_t>(raylet.value_or(0)),
          .session_dir = call.fact(RAYENV_FACT_NODE_SESSION_DIR).value_or(""),
          .python = call.fact(RAYENV_FACT_NODE_PYTHON).value_or("")};
}

}  // namespace

class Cgroup {
 public:
  static constexpr Info kInfo{.name = "cgroup",
                              .version = "1.0.0",
                              .priority = 80,
                              .fields = "cgroup,resource_control",
                              .field_schemas = kFieldSchemas,
                              .options_schema = Options::kSchema};

  Status init(Call& call) {
    if (call.fact(RAYENV_FACT_NODE_PREPARING).ok()) return {};
    RAYENV_ASSIGN(options, Options::read(call.options(), node_cpus_));
    if (options.manager == "systemd" && !systemd_runs()) {
      return error("the manager is set to systemd, which does not run here")
          .hint("leave out RAY_CGROUP_MANAGER and options.manager");
    }
    auto hierarchy =
        Hierarchy::detect(options.mount_path.value_or("/sys/fs/cgroup"), options.unified_hierarchy);
    if (options.mount_path || options.unified_hierarchy) RAYENV_TRY(hierarchy.status());
    RAYENV_ASSIGN(node_id, call.fact(RAYENV_FACT_NODE_ID));
    const auto node = node_of(call);
    managers_ = std::make_unique<Managers>(std::move(hierarchy), options.manager,
                                           "rayenv-" + node_id.substr(0, 8), node,
                                           options.move_other_processes);
    managers_->remove_dead_trials(pause_of(call));
    put_reports_ = fs::path(node.session_dir) / "rayenv-puts";
    shared_.policy = options.policy;
    shared_.shares =
        std::make_unique<ShareTable>(node.cpus().value_or(static_cast<double>(node_cpus_.size())));
    const Request usual{.control = options.policy.defaults.control};
    if (options.use_cpuset) {
      shared_.cores =
          std::make_unique<Cores>(possible_limits_of(usual).cpuset.value_or(node_cpus_));
    }
    const auto choice = choose(usual, call);
    if (!choice.ok()) return choice.status().context("options.default, ceiling or use_cpuset");
    default_manager_ = *choice;
    return default_manager_ == kNoManager ? Status() : call.serve_every_worker();
  }

  Status validate(Call& call) const {
    // The machine that runs `rayenv prepare` may not have the node's cores and devices.
    return call.fact(RAYENV_FACT_NODE_PREPARING).ok() ? Status() : request_of(call).status();
  }

  // Finds a manager that can enforce the limits, while a failure can still reach the job.
  Status create(Call& call) const {
    if (call.fact(RAYENV_FACT_NODE_PREPARING).ok()) return {};
    RAYENV_ASSIGN(request, request_of(call));
    const auto control = call.spec("resource_control");
    if (!request.control.enable && !control["enable"].present() && !control.json().empty()) {
      call.notify("resource_control has no effect until its key 'enable' is true");
    }
    RAYENV_ASSIGN(manager, choose(request, call));
    return call.set_fact(kManagerFact, manager);
  }

  // Saves Plan::place() in a fact before the cgroup exists, so that a crash cannot leak the cgroup.
  Status create_for_worker(Call& call) {
    RAYENV_ASSIGN(worker, plan_worker(call));
    if (!worker) return {};
    if (const auto allowed = worker->allows_memory_limit(pause_of(call)); !allowed.ok()) {
      RAYENV_TRY(call.set_fact(kNoMemoryLimitFact, allowed.message()));
    }
    if (worker->follows_puts()) {
      const std::string folder = put_reports_ / call.worker_id();
      RAYENV_TRY(call.set_fact(kPutReportsFact, folder));
      RAYENV_TRY(call.set_env(kPutReportsVariable, folder, RAYENV_EDIT_REPLACE));
    }
    return call.follow(worker->follows());
  }

  Status attach_worker(Call& call) {
    RAYENV_ASSIGN(worker, find_or_resume(call));
    if (!worker) return {};
    RAYENV_TRY(worker->attach(call));
    RAYENV_TRY(call.set_fact("cgroup.limits", worker->describe_limits()));
    RAYENV_TRY(call.set_fact(kStateFact, worker->save()));
    return call.set_fact(RAYENV_FACT_CGROUP, worker->cgroup().native());
  }

  Status update_for_worker(Call& call) {
    RAYENV_ASSIGN(worker, find_or_resume(call));
    if (!worker) return {};
    auto grant = call.grant();
    const Report report{{grant["CPU"], grant["memory"]},
                        call.job_id() + " " + call.env_id(),
                        call.idle(),
                        call.put_pending_bytes(),
                        call.put_total_bytes()};
    RAYENV_ASSIGN(replace, worker->update(report, call));
    RAYENV_TRY(call.set_fact(kStateFact, worker->save()));
    return replace ? call.retire() : Status();
  }

  Status inspect_worker(Call& call) {
    RAYENV_ASSIGN(worker, find_or_resume(call));
    if (!worker) return {};
    for (const auto& [name, text] : worker->inspect(call)) {
      const auto status = call.set_fact(name, text);
      // An earlier plugin may already have set the usage fact, which is not an error.
      if (name != RAYENV_FACT_USAGE) RAYENV_TRY(status);
    }
    return {};
  }

  Status delete_for_worker(Call& call) {
    const auto place = call.fact(kPlaceFact);
    if (!place.ok()) return {};
    if (const auto worker = find(call)) worker->explain_death(call);
    forget(call);
    RAYENV_ASSIGN(manager, call.fact(kManagerFact));
    RAYENV_TRY(managers_->remove(manager, *place, pause_of(call)));
    std::error_code ignored;
    if (const auto folder = call.fact(kPutReportsFact); folder.ok())
      fs::remove_all(*folder, ignored);
    return {};
  }

  Status diagnose(Call& call) const {
    call.add_finding(managers_->examine_bus(pause_of(call)));
    call.add_finding(managers_->examine_delegation(pause_of(call)));
    return {};
  }

 private:
  using WorkerPtr = std::shared_ptr<LimitedWorker>;

  // Returns null for a worker that needs no cgroup.
  Result<WorkerPtr> plan_worker(const Call& call) {
    const auto manager = call.fact(kManagerFact).value_or(default_manager_);
    // Ray's spill and restore workers get no limits: they serve the whole node's object store.
    if (manager == kNoManager || call.worker_type() != "worker") return WorkerPtr();
    RAYENV_ASSIGN(request, request_of(call));
    if (call.language() != "python") {
      if (call.spec("resource_control")["enable"].json() == true) {
        return error("resource_control needs a Python worker, as other workers report no grant")
            .hint("give the limits in the field cgroup");
      }
      request.control.enable = false;
    }
    const auto possible_limits = possible_limits_of(request);
    if (possible_limits.empty()) return WorkerPtr();
    const bool exists = call.fact(kStateFact).ok();
    RAYENV_ASSIGN(planned, managers_->plan(manager, call.worker_id(), possible_limits, exists,
                                           pause_of(call)));
    if (!exists) {
      RAYENV_TRY(call.set_fact(kManagerFact, planned.manager));
      RAYENV_TRY(call.set_fact(RAYENV_FACT_CGROUP, planned.plan->cgroup().native()));
      RAYENV_TRY(call.set_fact(kPlaceFact, planned.plan->place()));
    }
    const auto worker =
        std::make_shared<LimitedWorker>(shared_, call.worker_id(), request, std::move(planned.plan),
                                        ChildPuts(put_reports_ / call.worker_id()));
    const std::lock_guard lock(mutex_);
    return workers_[call.worker_id()] = worker;
  }

  // Returns the worker's state, which is rebuilt from the facts if the plugin has restarted.
  Result<WorkerPtr> find_or_resume(const Call& call) {
    if (auto known = find(call); known || !call.fact(kPlaceFact).ok()) return known;
    RAYENV_ASSIGN(worker, plan_worker(call));
    const auto state = call.fact(kStateFact);
    if (!worker || !state.ok()) return worker;
    const auto resumed = worker->resume(*state, call);
    if (resumed.ok()) return worker;
    forget(call);
    return resumed;
  }

  void forget(const Call& call) {
    const std::lock_guard lock(mutex_);
    workers_.erase(call.worker_id());
  }

  Result<Request> request_of(const Call& call) const {
    RAYENV_ASSIGN(limits, read_limits(call.spec("cgroup"), node_cpus_));
    RAYENV_TRY(shared_.policy.check(limits, "cgroup"));
    RAYENV_ASSIGN(control, read_resource_control(call.spec("resource_control"),
                                                 shared_.policy.defaults.control));
    return Request{limits, control};
  }

  Limits possible_limits_of(const Request& request) const {
    auto possible_limits = shared_.policy.possible_limits(request);
    if (shared_.cores && !possible_limits.cpuset) possible_limits.cpuset = shared_.cores->all();
    return possible_limits;
  }

  Result<std::string> choose(const Request& request, const Call& call) const {
    const auto possible_limits = possible_limits_of(request);
    if (possible_limits.empty()) return std::string(kNoManager);
    // A trial uses a made-up grant, so messages say "resource_control" in place of its amounts.
    const auto fixed = possible_limits_of({request.limits});
    Strings parts;
    if (!fixed.empty()) parts.push_back(fixed.describe());
    if (fixed != possible_limits) parts.emplace_back("resource_control");
    RAYENV_ASSIGN(choice, managers_->choose(possible_limits, join(parts, " and "), pause_of(call)));
    for (const auto& warning : choice.warnings) call.notify(warning);
    return choice.manager;
  }

  WorkerPtr find(const Call& call) const {
    const std::lock_guard lock(mutex_);
    const auto found = workers_.find(call.worker_id());
    return found == workers_.end() ? nullptr : found->second;
  }

  const CpuSet node_cpus_ = affinity_of(::getpid());
  Shared shared_;
  std::unique_ptr<Managers> managers_;
  fs::path put_reports_;         // Holds a ChildPuts folder for each worker with a memory cap.
  std::string default_manager_;  // The manager for workers whose env has neither field.
  mutable std::mutex mutex_;     // Guards workers_.
  std::map<std::string, WorkerPtr> workers_;
};

}  // namespace rayenv::cgroup

RAYENV_PLUGIN(rayenv::cgroup::Cgroup)
