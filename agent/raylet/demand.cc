#include "agent/raylet/demand.h"

#include <set>

#include "agent/env/spec.h"
#include "proto/demand.pb.h"

namespace rayenv::agent {
namespace {

namespace rpc = ray::rpc;

constexpr int kMostListed = 1000;
constexpr size_t kNodeDigits = 56;
// Values of Ray's TaskStatus.
constexpr int kSubmittedToWorker = 5;
constexpr int kFailed = 12;

bool is_env(const std::string& serialized, const RequestedEnv& requested) {
  const auto spec = EnvSpec::parse(serialized);
  return spec.ok() && spec->id == requested.env_id;
}

using Actors = google::protobuf::RepeatedPtrField<rpc::GetAllActorInfoReply::Actor>;

Result<Actors> actors_of(Gcs& gcs, const std::string& job_id, rpc::ActorState state, int limit) {
  rpc::GetAllActorInfoRequest request;
  request.set_show_dead_jobs(true);
  request.set_limit(limit);
  request.mutable_filters()->set_job_id(job_id);
  request.mutable_filters()->set_state(state);
  rpc::GetAllActorInfoReply reply;
  RAYENV_TRY(gcs.rpc().call("ActorInfoGcsService/GetAllActorInfo", request, reply).status);
  if (reply.status().code() != 0) return error(reply.status().message());
  return std::move(*reply.mutable_actor_table_data());
}

bool is_plain_task_with_env(const rpc::TaskInfoEntry& task, const RequestedEnv& requested) {
  return task.type() == 0 && is_env(task.runtime_env_info().serialized_runtime_env(), requested);
}

// What GCS knows of the job's tasks that have the env. GCS knows nothing of a task whose events are
// off, and drops events under load.
struct TaskEvents {
  bool one_waits = false;
  bool one_was_cancelled = false;  // A task failed with no worker after the env was requested.
};

TaskEvents look_at_task_events(Gcs& gcs, const std::string& job_id, const RequestedEnv& requested) {
  rpc::GetTaskEventsRequest request;
  request.set_limit(kMostListed);
  auto& filters = *request.mutable_filters();
  filters.set_exclude_driver(true);
  filters.add_job_filters()->set_job_id(job_id);
  auto& unfinished = *filters.add_state_filters();
  unfinished.set_is_not(true);
  unfinished.set_state("FINISHED");
  rpc::GetTaskEventsReply reply;
  if (!gcs.rpc().call("TaskInfoGcsService/GetTaskEvents", request, reply).status.ok()) return {};
  TaskEvents events;
  for (const auto& task : reply.events_by_task()) {
    const auto& times = task.state_updates().state_ts_ns();
    if (times.contains(kSubmittedToWorker) ||
        !is_plain_task_with_env(task.task_info(), requested)) {
      continue;
    }
    if (!times.contains(kFailed)) {
      events.one_waits = true;
    } else if (std::chrono::nanoseconds(times.at(kFailed)) >= requested.since.time_since_epoch()) {
      events.one_was_cancelled = true;
    }
  }
  return events;
}

using WorkerAddress = rpc::GetAllWorkerInfoReply::Address;

// Returns the cluster's live drivers and workers. GCS does not say which job each belongs to.
Result<std::vector<WorkerAddress>> live_workers(Gcs& gcs) {
  rpc::GetAllWorkerInfoRequest request;
  request.set_limit(kMostListed);
  request.mutable_filters()->set_is_alive(true);
  rpc::GetAllWorkerInfoReply reply;
  RAYENV_TRY(gcs.rpc().call("WorkerInfoGcsService/GetAllWorkerInfo", request, reply).status);
  if (reply.status().code() != 0) return error(reply.status().message());
  if (reply.worker_table_data_size() >= kMostListed) return error("there are too many workers");
  // The workers of a node that has died may still be listed as alive.
  RAYENV_ASSIGN(nodes, gcs.live_nodes());
  std::set<std::string> node_ids;
  for (const auto& node : nodes) node_ids.insert(raw_id(node.node_id, kNodeDigits).value_or(""));
  std::vector<WorkerAddress> workers;
  for (const auto& worker : reply.worker_table_data()) {
    const auto& address = worker.worker_address();
    if (node_ids.contains(address.node_id())) workers.push_back(address);
  }
  return workers;
}

// Returns true if `owner` has submitted a task that has the env and no worker yet.
Result<bool> owns_waiting_task(Gcs& gcs, const WorkerAddress& owner, const std::string& job_id,
                               const RequestedEnv& requested) {
  rpc::GetCoreWorkerStatsRequest request;
  request.set_intended_worker_id(owner.worker_id());
  request.set_include_task_info(true);
  request.set_limit(kMostListed);
  rpc::GetCoreWorkerStatsReply reply;
  RAYENV_TRY(gcs.rpc()
                 .to("a worker", with_port(owner.ip_address(), std::to_string(owner.port())))
                 .call("CoreWorkerService/GetCoreWorkerStats", request, reply)
                 .status);
  if (reply.core_worker_stats().job_id() != job_id) return false;
  const auto& tasks = reply.owned_task_info_entries();
  if (tasks.size() < reply.tasks_total()) return error("a worker owns too many tasks to list");
  return std::any_of(tasks.begin(), tasks.end(), [&](const auto& task) {
    return task.scheduling_state() < kSubmittedToWorker && is_plain_task_with_env(task, requested);
  });
}

}  // namespace

bool Demand::is_withdrawn(const RequestedEnv& requested, const std::stop_token& stop) {
  const auto withdrawn = check_withdrawn(requested, stop);
  if (!withdrawn.ok()) {
    log(Level::kDebug,
        "cannot tell who waits for env " + requested.env_id + ": " + withdrawn.status().message());
  }
  return withdrawn.value_or(false);
}

bool Demand::is_of_ended_job(const RequestedEnv& requested) {
  const auto job = gcs_.find_job(requested.job_id);
  return job.ok() && job->is_dead && is_env(job->eager_env, requested);
}

Result<bool> Demand::check_withdrawn(const RequestedEnv& requested, const std::stop_token& stop) {
  RAYENV_ASSIGN(job_id, raw_id(requested.job_id, kJobDigits));
  RAYENV_ASSIGN(job, gcs_.find_job(requested.job_id));
  if (!job.is_dead && is_env(job.eager_env, requested)) return false;
  bool has_actors = false;
  for (const auto state : {rpc::PENDING_CREATION, rpc::RESTARTING, rpc::DEPENDENCIES_UNREADY}) {
    RAYENV_ASSIGN(actors, actors_of(gcs_, job_id, state, kMostListed));
    const auto wants = [&](const auto& actor) {
      return is_env(actor.serialized_runtime_env(), requested);
    };
    if (actors.size() >= kMostListed || std::any_of(actors.begin(), actors.end(), wants))
      return false;
    has_actors = has_actors || !actors.empty();
  }
  if (job.is_dead && !has_actors) {  // A detached actor may still submit the job's tasks.
    RAYENV_ASSIGN(alive, actors_of(gcs_, job_id, rpc::ALIVE, 1));
    if (alive.empty()) return true;
  }
  const auto events = look_at_task_events(gcs_, job_id, requested);
  if (events.one_waits) return false;

  // Asking every worker is costly, so it is done only after GCS shows an ended job, a cancelled
  // task or a killed actor.
  if (!events.one_was_cancelled && !is_env(job.eager_env, requested)) {
    RAYENV_ASSIGN(node_id, raw_id(node_id_, kNodeDigits));
    RAYENV_ASSIGN(dead, actors_of(gcs_, job_id, rpc::DEAD, kMostListed));
    const auto was_killed_here = [&](const auto& actor) {
      return actor.start_time() == 0 && actor.address().node_id() == node_id &&
             std::chrono::milliseconds(actor.end_time()) >= requested.since.time_since_epoch() &&
             is_env(actor.serialized_runtime_env(), requested);
    };
    if (std::none_of(dead.begin(), dead.end(), was_killed_here)) return false;
  }

  // Only a task's owner is sure to know of the task. The raylet's load names no env, and leaves
  // out leases that are pinned to a node.
  RAYENV_ASSIGN(owners, live_workers(gcs_));
  for (const auto& owner : owners) {
    if (stop.stop_requested()) return false;
    RAYENV_ASSIGN(is_waiting, owns_waiting_task(gcs_, owner, job_id, requested));
    if (is_waiting) return false;
  }
  return true;
}

}  // namespace rayenv::agent
