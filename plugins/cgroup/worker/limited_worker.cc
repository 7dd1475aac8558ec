#include "worker/limited_worker.h"

namespace rayenv::cgroup {
namespace {

// How long a worker counts as busy after its last activity, since it is likely to be busy again.
// This is longer than the interval between inspections.
constexpr auto kStaysBusy = std::chrono::seconds(3);

// Returns the lower of memory and memory_high. A worker makes no progress beyond either limit.
uint64_t lowest_cap(const Limits& limits) {
  return std::min(limits.memory.value_or(UINT64_MAX), limits.memory_high.value_or(UINT64_MAX));
}

}  // namespace

Pause pause_of(const Call& call) {
  return [&call] { return call.wait(std::chrono::milliseconds(2)); };
}

LimitedWorker::LimitedWorker(Shared& shared, std::string id, Request request,
                             std::unique_ptr<Plan> plan, ChildPuts child_puts)
    : shared_(shared),
      id_(std::move(id)),
      request_(std::move(request)),
      plan_(std::move(plan)),
      child_puts_(std::move(child_puts)),
      decision_(shared.policy.decide(request_, {})) {}

LimitedWorker::~LimitedWorker() {
  shared_.shares->remove(id_);
  if (uses_cores()) shared_.cores->release(id_);
}

uint32_t LimitedWorker::follows() const {
  const auto possible_limits = shared_.policy.possible_limits(request_);
  const bool tasks = shared_.policy.cap_varies(request_) ||
                     (uses_cores() && (request_.control.follows_cpu() || decision_.whole_cpus > 0));
  return (tasks ? RAYENV_FOLLOW_TASKS : 0) |
         (possible_limits.memory || possible_limits.memory_high ? RAYENV_FOLLOW_PUTS : 0);
}

Status LimitedWorker::attach(const Call& call) {
  const pid_t pid = call.pid();
  claim_cores(call);
  const auto affinity = affinity_of(pid);
  applied_ = managed_ = target();
  RAYENV_ASSIGN(group, plan_->make(applied_, pid, pause_of(call)));
  group_ = group;
  RAYENV_TRY(group_.enforce(applied_, {}).status());
  // Before Linux 6.2 a move to another cpuset undoes the `taskset` that the node runs under.
  if (!applied_.cpuset && affinity_of(pid) != affinity) set_affinity(pid, affinity);
  // A full disk must not stop the worker. On failure, its children's puts count against its cap.
  if (follows_puts()) (void)child_puts_.create(group_);
  oom_.start(group_);
  pid_ = pid;
  claim_share();
  return {};
}

std::string LimitedWorker::save() const {
  return to_json_text({{"cpus", report_.grant.cpus},
                       {"memory", report_.grant.memory_bytes},
                       {"fresh", fresh_bytes_.value_or(0)},
                       {"surplus", surplus_bytes_},
                       {"cores", cores_},
                       {"released", uses_cores() && has_reported_ && report_.idle}});
}

Status LimitedWorker::resume(const std::string& saved, const Call& call) {
  const auto json = Json::parse(saved);
  report_.grant = {json.at("cpus"), json.at("memory")};
  if (json.at("fresh") != 0) fresh_bytes_ = json.at("fresh").get<uint64_t>();
  report_.idle = !uses_cores() || json.at("released") == true || report_.grant == Grant();
  json.at("surplus").get_to(surplus_bytes_);
  json.at("cores").get_to(cores_);
  retiring_ = surplus_bytes_ > 0;
  decision_ = shared_.policy.decide(request_, report_.grant);
  if (json.at("released") == false) claim_cores(call);
  RAYENV_ASSIGN(group, plan_->find(call.pid(), pause_of(call)));
  group_ = group;
  const auto cap = lowest_cap(target());
  if (const auto held = current_memory_cap(group_); held && *held > cap) {
    object_store_room_bytes_ = resumed_room_bytes_ = *held - cap;
  }
  applied_ = managed_ = target();
  oom_.start(group_);
  pid_ = call.pid();
  return {};
}

Result<bool> LimitedWorker::update(const Report& report, const Call& call) {
  if (pid_ == 0) return error("the worker has no process yet").hint("call AttachWorker first");
  const auto children_held = child_puts_.lock(pause_of(call));
  const auto last = std::exchange(report_, report);
  if (!std::exchange(has_reported_, true)) RAYENV_TRY(plan_->gather(group_, applied_, pid_));
  if (!report.idle && (last.idle || last.grant != report.grant)) {
    if (const auto begun = begin_lease(call); !begun.ok()) {
      report_ = last;
      return begun;
    }
  } else if (report.idle && !last.idle) {
    if (uses_cores()) shared_.cores->release(id_);
    retiring_ = retiring_ || (fresh_bytes_ &&
                              shared_.reuse.must_replace(report.kind, held_bytes(), *fresh_bytes_));
  }
  // The room for the object store shrinks only in inspect(), so a series of puts costs one change.
  resumed_room_bytes_ = 0;
  object_store_room_bytes_ = std::max(object_store_room_bytes_, object_store_room_needed());
  if (target() != applied_) RAYENV_TRY(apply(call));
  if (last.grant != report.grant) {
    last_busy_ = std::chrono::steady_clock::now();
    claim_share();
  }
  return retiring_;
}

Status LimitedWorker::begin_lease(const Call& call) {
  const auto next = shared_.policy.decide(request_, report_.grant);
  if (shared_.policy.cap_varies(request_)) {
    if (!fresh_bytes_) fresh_bytes_ = held_bytes();
    const auto cap = next.limits.memory.value_or(UINT64_MAX);
    if (*fresh_bytes_ + kHeadroomBytes > cap) {
      return error("a limit of " + format_size(cap) + ", from " + next.memory_source +
                   ", leaves no room: a worker holds " + format_size(*fresh_bytes_) +
                   " before it runs any task")
          .hint("ask for that much `memory` on top of what the task or actor needs");
    }
    const auto lowest = lowest_cap(next.limits);
    shared_.reuse.note_cap(report_.kind, lowest);
    if (lowest != lowest_cap(decision_.limits)) allow_for_leftover_memory(lowest, call);
  }
  decision_ = next;
  claim_cores(call);
  return {};
}

// Handles a worker that Reuse kept but that holds too much memory for its new cap. The task must
// neither die nor run unlimited, so the leftover memory is added to the cap and the worker retires.
void LimitedWorker::allow_for_leftover_memory(uint64_t cap_bytes, const Call& call) {
  const auto held = held_bytes();
  surplus_bytes_ =
      held + kHeadroomBytes > cap_bytes ? held - std::min(held, fresh_bytes_.value_or(0)) : 0;
  if (surplus_bytes_ == 0) return;
  retiring_ = true;
  call.notify(title() + " holds " + format_size(surplus_bytes_) +
              " from earlier tasks, which is added to its new limit of " + format_size(cap_bytes) +
              ". The worker takes no further task");
}

void LimitedWorker::claim_cores(const Call& call) {
  if (!uses_cores()) return;
  if (!shared_.cores->claim(id_, decision_.whole_cpus, cores_)) {
    notify_once("cores",
                "shares its cores: fewer than " + std::to_string(decision_.whole_cpus) +
                    " of the node's " + std::to_string(shared_.cores->all().size()) + " are free",
                call);
  }
  cores_ = shared_.cores->of(id_);
}

void LimitedWorker::claim_share() {
  const auto& limits = decision_.limits;
  const Claim claim{.granted_cpus = report_.grant.cpus,
                    .cpu_weight = decision_.cpu_weight,
                    .memory_low = limits.memory_low.value_or(0),
                    .io_weight = limits.io_weight.value_or(kDefaultWeight),
                    .is_busy = std::chrono::steady_clock::now() - last_busy_ < kStaysBusy};
  plan_->set_shares(group_, shared_.shares->update(id_, claim));
}

// An idle Ray worker uses about 1% of a core. A worker that uses little more may still be waiting
// for a core, so runnable threads count too.
bool LimitedWorker::wants_cpu() const {
  const auto used = meter_.cpus();
  return !used || *used >= 0.1 || runnable_threads(group_.folder("cpu")) > 0;
}

Puts LimitedWorker::puts() const {
  const auto children = child_puts_.read();
  return {report_.put_pending_bytes + children.pending_bytes,
          report_.put_total_bytes + children.total_bytes};
}

uint64_t LimitedWorker::held_bytes() const {
  const auto [pending, total] = puts();
  const auto held = HeldMemory::read(group_);
  return held.private_bytes + held.shared_bytes -
         std::min(held.shared_bytes, total + pending + resumed_room_bytes_);
}

// The kernel permanently charges a page of the object store to the cgroup that touches it first. A
// pending write may touch only new pages, so all of its bytes count.
uint64_t LimitedWorker::object_store_room_needed() const {
  const auto [pending, total] = puts();
  if (pending == 0 && total == 0) return 0;
  const auto room = std::min(HeldMemory::read(group_).shared_bytes, total + pending) + pending;
  if (room < kMebibyte) return 0;
  const auto with_page_tables = room + room / 256;
  return (with_page_tables / kMebibyte + 1) * kMebibyte;
}

Limits LimitedWorker::target() const {
  auto limits = decision_.limits;
  if (limits.memory) *limits.memory += object_store_room_bytes_ + surplus_bytes_;
  if (limits.memory_high) *limits.memory_high += object_store_room_bytes_ + surplus_bytes_;
  if (uses_cores()) limits.cpuset = cores_;
  if (decision_.cpu_weight != kDefaultWeight) limits.cpu_weight = decision_.cpu_weight;
  return limits;
}

Status LimitedWorker::apply(const Call& call) {
  const auto limits = target();
  RAYENV_TRY(plan_->gather(group_, limits, pid_));
  // If systemd is unreachable, the files are still written, and a later inspection updates systemd.
  if (limits != managed_ && plan_->change(limits, managed_, pause_of(call)).ok()) managed_ = limits;
  return group_.enforce(limits, std::exchange(applied_, limits)).status();
}

std::map<std::string, std::string> LimitedWorker::inspect(const Call& call) {
  if (!is_running(pid_)) return {};
  auto children_held = child_puts_.lock(pause_of(call));
  object_store_room_bytes_ = resumed_room_bytes_ + object_store_room_needed();
  if (uses_cores()) cores_ = shared_.cores->of(id_);
  // apply() also restores a limit that something else has changed.
  const auto status = apply(call);
  children_held.reset();
  const auto& cap = decision_.limits.memory;
  // The heap has grown into room that was meant for the object store. When the cap is lowered, v2
  // kills the worker, but v1 only refuses the write, so the plugin kills the worker.
  if (!status.ok() && !group_.unified && cap && held_bytes() > *cap + surplus_bytes_) {
    killed_here_ = true;
    kill_members(group_.folder("memory"));
    return {};
  }
  // Report only a second failure in a row, since the first may mean that the worker is exiting.
  if (std::exchange(last_apply_failed_, !status.ok()) && !status.ok()) {
    notify_once("lost", "is not held to its limits: " + status.message(), call);
  }
  // An OOM kill is reported one inspection later, when it is known whether the worker survived.
  if (std::exchange(kill_to_explain_, oom_.take(group_).value_or(false))) {
    notify_of_kill("a process of " + title(), call);
  }
  notify_of_refused_forks(call);
  auto facts = meter_.read(group_, applied_);
  facts["cgroup.limits"] = describe_limits();
  if (wants_cpu()) last_busy_ = std::chrono::steady_clock::now();
  claim_share();
  return facts;
}

void LimitedWorker::explain_death(const Call& call) {
  if (pid_ == 0) return;
  const auto killed = oom_.take_last(group_);
  if (killed_here_ || kill_to_explain_ ||
      (killed ? *killed : plan_->ended_for_lack_of_memory(pause_of(call)))) {
    notify_of_kill(title(), call);
  }
  notify_of_refused_forks(call);
}

std::string LimitedWorker::describe_limits() const {
  auto limits = decision_.limits;
  if (uses_cores()) limits.cpuset = cores_;
  auto text = limits.describe();
  if (object_store_room_bytes_ > 0 && (limits.memory || limits.memory_high)) {
    text += "; plus " + format_size(object_store_room_bytes_) + " for the object store";
  }
  if (surplus_bytes_ > 0)
    text += "; plus " + format_size(surplus_bytes_) + " left by earlier tasks";
  return text;
}

void LimitedWorker::notify_of_kill(const std::string& victim, const Call& call) const {
  const auto& cap = decision_.limits.memory;
  const auto limit = format_size(cap.value_or(0)) + ", from " + decision_.memory_source;
  auto cause = "Its memory limit was " + limit;
  if (!cap || !(killed_here_ || may_have_hit_cap(group_))) {
    cause = cap ? "It was within its own limit of " + limit : "It had no memory limit of its own";
    cause += ", so it was the node's memory, or a limit on the node, that ran out";
  }
  const auto text = victim + " was killed for lack of memory (OOM). " + cause;
  call.notify(text);
  (void)call.set_fact(RAYENV_FACT_OOM_KILL, text);
}

void LimitedWorker::notify_of_refused_forks(const Call& call) {
  const auto& most = decision_.limits.pids;
  if (!most || refused_forks(group_) == 0) return;
  notify_once("pids",
              "could not start a thread or a process. Its pids limit is " + std::to_string(*most),
              call);
}

void LimitedWorker::notify_once(const std::string& topic, const std::string& text,
                                const Call& call) {
  if (notified_topics_.insert(topic).second) call.notify(title() + " " + text);
}

std::string LimitedWorker::title() const {
  return "worker " + id_ + (pid_ == 0 ? "" : " (pid " + std::to_string(pid_) + ")");
}

}  // namespace rayenv::cgroup
