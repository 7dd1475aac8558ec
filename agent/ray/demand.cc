#include "agent/ray/demand.h"

#include "agent/env/spec.h"
#include "proto/demand.pb.h"

namespace rayenv::agent {
namespace {

namespace rpc = ray::rpc;

constexpr int kMostListed = 1000;
constexpr size_t kNodeDigits = 56;
// Of Ray's TaskStatus.
constexpr int kSubmittedToWorker = 5;
constexpr int kFailed = 12;

bool is_env(const std::string& serialized, const Asked& asked) {
  const auto spec = EnvSpec::parse(serialized);
  return spec.ok() && spec->id == asked.env_id;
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

struct TaskDemand {
  bool is_whole = false;  // GCS has the job's events, and has listed them all.
  bool one_waits = false;
  size_t cancelled = 0;  // Those that ended with no worker since the env was asked for.
};

// A task may inherit the lease of a cancelled one, but their owner reports both, in order.
TaskDemand look_at_tasks(Gcs& gcs, const std::string& job_id, const Asked& asked) {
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
  TaskDemand demand{!reply.events_by_task().empty() && reply.num_truncated() == 0 &&
                    reply.num_status_task_events_dropped() == 0};
  for (const auto& task : reply.events_by_task()) {
    const auto& times = task.state_updates().state_ts_ns();
    if (task.task_info().type() != 0 || times.contains(kSubmittedToWorker) ||
        !is_env(task.task_info().runtime_env_info().serialized_runtime_env(), asked)) {
      continue;
    }
    if (!times.contains(kFailed)) {
      demand.one_waits = true;
    } else if (std::chrono::nanoseconds(times.at(kFailed)) >= asked.since.time_since_epoch()) {
      ++demand.cancelled;
    }
  }
  return demand;
}

}  // namespace

bool Demand::is_withdrawn(const Asked& asked) {
  const auto withdrawn = look(asked);
  if (!withdrawn.ok()) {
    log(Level::kDebug,
        "cannot tell who waits for env " + asked.env_id + ": " + withdrawn.status().message());
  }
  return withdrawn.value_or(false);
}

bool Demand::is_of_ended_job(const Asked& asked) {
  const auto job = gcs_.find_job(asked.job_id);
  return job.ok() && job->is_dead && is_env(job->eager_env, asked);
}

Result<bool> Demand::look(const Asked& asked) {
  RAYENV_ASSIGN(job_id, raw_id(asked.job_id, kJobDigits));
  RAYENV_ASSIGN(job, gcs_.find_job(asked.job_id));
  if (!job.is_dead && is_env(job.eager_env, asked)) return false;
  bool has_actors = false;
  for (const auto state : {rpc::PENDING_CREATION, rpc::RESTARTING, rpc::DEPENDENCIES_UNREADY}) {
    RAYENV_ASSIGN(actors, actors_of(gcs_, job_id, state, kMostListed));
    const auto wants = [&](const auto& actor) {
      return is_env(actor.serialized_runtime_env(), asked);
    };
    if (actors.size() >= kMostListed || std::any_of(actors.begin(), actors.end(), wants))
      return false;
    has_actors = has_actors || !actors.empty();
  }
  if (job.is_dead && !has_actors) {  // A detached actor may go on submitting in its name.
    RAYENV_ASSIGN(alive, actors_of(gcs_, job_id, rpc::ALIVE, 1));
    if (alive.empty()) return true;
  }
  const auto tasks = look_at_tasks(gcs_, job_id, asked);
  if (tasks.one_waits) return false;

  // GCS does not hear of a task that has its events off, and the raylet's load leaves out leases
  // that are pinned to a node. So each request must be accounted for by something that has ended.
  RAYENV_ASSIGN(node_id, raw_id(node_id_, kNodeDigits));
  RAYENV_ASSIGN(dead, actors_of(gcs_, job_id, rpc::DEAD, kMostListed));
  auto ended = static_cast<size_t>(std::count_if(dead.begin(), dead.end(), [&](const auto& actor) {
    return actor.start_time() == 0 && actor.address().node_id() == node_id &&
           std::chrono::milliseconds(actor.end_time()) >= asked.since.time_since_epoch() &&
           is_env(actor.serialized_runtime_env(), asked);
  }));
  if (tasks.is_whole) ended += tasks.cancelled;
  if (is_env(job.eager_env, asked)) ++ended;
  return ended >= asked.count;
}

}  // namespace rayenv::agent
