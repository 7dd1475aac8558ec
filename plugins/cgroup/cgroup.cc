// runtime_env={"cgroup": {"cpu": 0.5, "memory": "512Mi"}} holds each worker to those limits.
#include <rayenv/sdk.hpp>

#include "manager.h"

namespace rayenv::cgroup {
namespace {

constexpr const char* kManagerFact = "cgroup.manager";
constexpr const char* kPlaceFact = "cgroup.place";
constexpr const char* kLimitsFact = "cgroup.limits";

// Below these the kernel refuses the quota, or no process can start.
constexpr double kFewestCpus = 0.01;
constexpr double kMostCpus = 100000;
constexpr uint64_t kLeastMemoryBytes = uint64_t{4} << 20;

Result<Limits> read_limits(const Value& field) {
  RAYENV_TRY(field.only_keys({"cpu", "memory"}));
  Limits limits;
  if (field["cpu"].present()) {
    RAYENV_ASSIGN(cpus, field["cpu"].cpus());
    if (cpus < kFewestCpus || cpus > kMostCpus) {
      return error("cgroup.cpu must be from 0.01 to 100000 CPUs, but is " + format_number(cpus, 6))
          .hint("leave it out for no limit");
    }
    limits.cpus = cpus;
  }
  if (field["memory"].present()) {
    RAYENV_ASSIGN(size_bytes, field["memory"].size_bytes());
    if (size_bytes < kLeastMemoryBytes) {
      return error("cgroup.memory must be at least 4MiB, but is " + format_size(size_bytes))
          .hint(R"(a plain number is bytes; add a unit, as in "512Mi")");
    }
    limits.memory_bytes = size_bytes;
  }
  return limits;
}

Pause pause_of(const Call& call) {
  return [&call] { return call.wait(std::chrono::milliseconds(2)); };
}

}  // namespace

class Cgroup {
 public:
  static constexpr Info kInfo{.name = "cgroup",
                              .version = "1.0.0",
                              .priority = 80,
                              .options = "manager,move_other_processes"};

  Status init(Call& call) {
    const auto options = call.options();
    if (options["manager"].present()) {
      RAYENV_ASSIGN(manager, options["manager"].string());
      const Strings known{"auto", "systemd", "cgroupfs"};
      if (!contains(known, manager)) {
        return error("options.manager cannot be '" + manager + "'").hint(suggest(manager, known));
      }
      wanted_ = manager;
    }
    const auto move_others = options["move_other_processes"];
    if (move_others.present()) RAYENV_TRY(move_others.boolean().status());

    RAYENV_ASSIGN(node_id, call.fact(RAYENV_FACT_NODE_ID));
    prefix_ = "rayenv-" + node_id.substr(0, 8) + "-";
    NodeProcesses node{std::stoi("0" + call.fact(RAYENV_FACT_NODE_RAYLET_PID).value_or("")),
                       call.fact(RAYENV_FACT_NODE_SESSION_DIR).value_or(""),
                       call.fact(RAYENV_FACT_NODE_PYTHON).value_or("")};
    managers_["systemd"] = make_systemd_manager();
    managers_["cgroupfs"] = make_cgroupfs_manager(node, move_others.boolean().value_or(false));
    return {};
  }

  Status validate(Call& call) const { return read_limits(call.spec()).status(); }

  // Finds a manager that can enforce the limits, while a failure can still reach the job.
  Status create(Call& call) const {
    RAYENV_ASSIGN(limits, read_limits(call.spec()));
    if (limits.empty()) return {};
    RAYENV_ASSIGN(names, candidates());
    Strings causes;
    for (const auto& name : names) {
      const auto status =
          managers_.at(name)->trial(prefix_ + "trial-" + call.env_id(), limits, pause_of(call));
      if (status.ok()) return call.set_fact(kManagerFact, name);
      causes.push_back("through " + name + ": " + status.message());
    }
    return error("cannot enforce " + limits.describe() + " on this node\n" + join(causes, "\n"));
  }

  // The place is saved before the cgroup exists, so that a crash cannot lose it.
  Status create_for_worker(Call& call) const {
    RAYENV_ASSIGN(limits, read_limits(call.spec()));
    if (limits.empty()) return {};
    RAYENV_ASSIGN(manager, manager_of(call));
    RAYENV_ASSIGN(place, manager->place(prefix_ + call.worker_id(), limits));
    return call.set_fact(kPlaceFact, place);
  }

  Status attach_worker(Call& call) const {
    RAYENV_ASSIGN(limits, read_limits(call.spec()));
    if (limits.empty()) return {};
    RAYENV_ASSIGN(manager, manager_of(call));
    RAYENV_TRY(manager->attach(prefix_ + call.worker_id(), limits, call.pid(), pause_of(call)));
    RAYENV_ASSIGN(hierarchy, Hierarchy::detect());
    RAYENV_ASSIGN(cgroup, hierarchy.cgroup_of(call.pid(), limits.memory_bytes ? "memory" : "cpu"));
    RAYENV_TRY(call.set_fact(RAYENV_FACT_CGROUP, cgroup.native()));
    return call.set_fact(kLimitsFact, limits.describe());
  }

  Status delete_for_worker(Call& call) const {
    const auto place = call.fact(kPlaceFact);
    if (!place.ok()) return {};
    RAYENV_ASSIGN(manager, manager_of(call));
    return manager->remove(*place, pause_of(call));
  }

 private:
  Result<Strings> candidates() const {
    if (wanted_ == "systemd" && !systemd_runs()) {
      return error("the node is configured to use systemd, which does not run here")
          .hint("set plugins.cgroup.options.manager to auto");
    }
    if (wanted_ != "auto") return Strings{wanted_};
    if (!systemd_runs()) return Strings{"cgroupfs"};
    // Root could write anywhere in systemd's tree. Another user can only where it is delegated.
    return ::geteuid() == 0 ? Strings{"systemd"} : Strings{"systemd", "cgroupfs"};
  }

  Result<Manager*> manager_of(const Call& call) const {
    RAYENV_ASSIGN(name, call.fact(kManagerFact));
    return managers_.at(name).get();
  }

  std::string wanted_ = "auto";
  std::string prefix_;
  std::map<std::string, std::unique_ptr<Manager>> managers_;
};

}  // namespace rayenv::cgroup

RAYENV_PLUGIN(rayenv::cgroup::Cgroup)
