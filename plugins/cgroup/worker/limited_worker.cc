#include "worker/limited_worker.h"

#include <rayenv/value.hpp>

namespace rayenv::cgroup {
namespace {

// A worker that has just been busy is likely to be so again. This outlasts one inspection.
constexpr auto kStaysBusy = std::chrono::seconds(3);

// Past either, a worker gets no further.
uint64_t lowest_cap(const Limits& limits) {
  return std::min(limits.memory.value_or(UINT64_MAX), limits.memory_high.value_or(UINT64_MAX));
}

}  // namespace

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
  const auto reach = shared_.policy.reach(request_);
  const bool tasks = shared_.policy.cap_varies(request_) ||
                     (uses_cores() && (request_.control.follows_cpu() || decision_.whole_cpus > 0));
  return (tasks ? RAYENV_FOLLOW_TASKS : 0) |
         (reach.memory || reach.memory_high ? RAYENV_FOLLOW_PUTS : 0);
}

Status LimitedWorker::attach(pid_t pid, const HookServices& hook) {
  claim_cores(hook);
  const auto affinity = affinity_of(pid);
  applied_ = managed_ = target();
  RAYENV_ASSIGN(group, plan_->make(applied_, pid, hook.pause));
  group_ = group;
  RAYENV_TRY(group_.enforce(applied_, {}).status());
  // Before Linux 6.2 a move to another cpuset undoes the `taskset` that the node runs under.
  if (!applied_.cpuset && affinity_of(pid) != affinity) set_affinity(pid, affinity);
  // A full disk must not stop the worker. Its children's puts then count against its cap.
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

Status LimitedWorker::resume(pid_t pid, const std::string& saved, const HookServices& hook) {
  const auto json = Json::parse(saved);
  report_.grant = {json.at("cpus"), json.at("memory")};
  if (json.at("fresh") != 0) fresh_bytes_ = json.at("fresh").get<uint64_t>();
  report_.idle = !uses_cores() || json.at("released") == true || report_.grant == Grant();
  json.at("surplus").get_to(surplus_bytes_);
  json.at("cores").get_to(cores_);
  retiring_ = surplus_bytes_ > 0;
  decision_ = shared_.policy.decide(request_, report_.grant);
  if (json.at("released") == false) claim_cores(hook);
  RAYENV_ASSIGN(group, plan_->find(pid, hook.pause));
  group_ = group;
  const auto cap = lowest_cap(target());
  if (const auto held = current_memory_cap(group_); held && *held > cap) {
    store_room_bytes_ = resumed_room_bytes_ = *held - cap;
  }
  applied_ = managed_ = target();
  oom_.start(group_);
  pid_ = pid;
  return {};
}

Result<bool> LimitedWorker::update(const Report& report, const HookServices& hook) {
  if (pid_ == 0) return error("the worker has no process yet").hint("call AttachWorker first");
  const auto children_held = child_puts_.lock(hook.pause);
  const auto last = std::exchange(report_, report);
  if (!std::exchange(has_reported_, true)) RAYENV_TRY(plan_->gather(group_, applied_, pid_));
  if (!report.idle && (last.idle || last.grant != report.grant)) {
    if (const auto begun = begin_lease(hook); !begun.ok()) {
      report_ = last;
      return begun;
    }
  } else if (report.idle && !last.idle) {
    if (uses_cores()) shared_.cores->release(id_);
    retiring_ = retiring_ || (fresh_bytes_ &&
                              shared_.reuse.must_replace(report.kind, held_bytes(), *fresh_bytes_));
  }
  // It shrinks only in inspect, so that a run of puts costs one change.
  resumed_room_bytes_ = 0;
  store_room_bytes_ = std::max(store_room_bytes_, store_room_needed());
  if (target() != applied_) RAYENV_TRY(apply(hook));
  if (last.grant != report.grant) {
    last_busy_ = std::chrono::steady_clock::now();
    claim_share();
  }
  return retiring_;
}

Status LimitedWorker::begin_lease(const HookServices& hook) {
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
    if (lowest != lowest_cap(decision_.limits)) make_up_for_leftovers(lowest, hook);
  }
  decision_ = next;
  claim_cores(hook);
  return {};
}

// For the worker that Reuse kept and should not have. Its task must neither die nor go unlimited.
void LimitedWorker::make_up_for_leftovers(uint64_t cap_bytes, const HookServices& hook) {
  const auto held = held_bytes();
  surplus_bytes_ =
      held + kHeadroomBytes > cap_bytes ? held - std::min(held, fresh_bytes_.value_or(0)) : 0;
  if (surplus_bytes_ == 0) return;
  retiring_ = true;
  hook.notify(title() + " holds " + format_size(surplus_bytes_) +
              " from earlier tasks, which is added to its new limit of " + format_size(cap_bytes) +
              ". It takes no further task");
}

void LimitedWorker::claim_cores(const HookServices& hook) {
  if (!uses_cores()) return;
  if (!shared_.cores->claim(id_, decision_.whole_cpus, cores_)) {
    tell_once("cores",
              "shares its cores: fewer than " + std::to_string(decision_.whole_cpus) +
                  " of the node's " + std::to_string(shared_.cores->all().size()) + " are free",
              hook);
  }
  cores_ = shared_.cores->of(id_);
}

void LimitedWorker::claim_share() {
  const auto& limits = decision_.limits;
  const Claim claim{.granted_cpus = report_.grant.cpus,
                    .cpu_weight = decision_.cpu_weight,
                    .memory_low = limits.memory_low.value_or(0),
                    .io_weight = limits.io_weight.value_or(kUsualWeight),
                    .is_busy = std::chrono::steady_clock::now() - last_busy_ < kStaysBusy};
  plan_->set_shares(group_, shared_.shares->update(id_, claim));
}

// An idle Ray worker uses about 1% of a core. A worker that gets little more may be waiting for
// one.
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

// The kernel charges a page of the store to whoever touches it first, and for good. A pending write
// may land on pages that are all new.
uint64_t LimitedWorker::store_room_needed() const {
  const auto [pending, total] = puts();
  if (pending == 0 && total == 0) return 0;
  const auto room = std::min(HeldMemory::read(group_).shared_bytes, total + pending) + pending;
  if (room < kMebibyte) return 0;
  const auto with_page_tables = room + room / 256;
  return (with_page_tables / kMebibyte + 1) * kMebibyte;
}

Limits LimitedWorker::target() const {
  auto limits = decision_.limits;
  if (limits.memory) *limits.memory += store_room_bytes_ + surplus_bytes_;
  if (limits.memory_high) *limits.memory_high += store_room_bytes_ + surplus_bytes_;
  if (uses_cores()) limits.cpuset = cores_;
  if (decision_.cpu_weight != kUsualWeight) limits.cpu_weight = decision_.cpu_weight;
  return limits;
}

Status LimitedWorker::apply(const HookServices& hook) {
  const auto limits = target();
  RAYENV_TRY(plan_->gather(group_, limits, pid_));
  // Without systemd the files are written all the same, and it is told at a later look.
  if (limits != managed_ && plan_->change(limits, managed_, hook.pause).ok()) managed_ = limits;
  return group_.enforce(limits, std::exchange(applied_, limits)).status();
}

std::map<std::string, std::string> LimitedWorker::inspect(const HookServices& hook) {
  if (!is_running(pid_)) return {};
  auto children_held = child_puts_.lock(hook.pause);
  store_room_bytes_ = resumed_room_bytes_ + store_room_needed();
  if (uses_cores()) cores_ = shared_.cores->of(id_);
  // This also puts back a limit that something else has changed.
  const auto status = apply(hook);
  children_held.reset();
  const auto& cap = decision_.limits.memory;
  // The heap grew into room that was meant for the store. v2 kills, and v1 only refuses.
  if (!status.ok() && !group_.unified && cap && held_bytes() > *cap + surplus_bytes_) {
    killed_here_ = true;
    kill_members(group_.folder("memory"));
    return {};
  }
  // One failure may only mean that the worker is ending.
  if (std::exchange(was_unheld_, !status.ok()) && !status.ok()) {
    tell_once("lost", "is not held to its limits: " + status.message(), hook);
  }
  // A kill is told one look later, by when it is known whether the worker outlived it.
  if (std::exchange(kill_to_explain_, oom_.take(group_).value_or(false))) {
    tell_of_kill("a process of " + title(), hook);
  }
  tell_of_refused_forks(hook);
  auto facts = meter_.read(group_, applied_);
  facts["cgroup.limits"] = describe_limits();
  if (wants_cpu()) last_busy_ = std::chrono::steady_clock::now();
  claim_share();
  return facts;
}

void LimitedWorker::explain_death(const HookServices& hook) {
  if (pid_ == 0) return;
  const auto killed = oom_.take_last(group_);
  if (killed_here_ || kill_to_explain_ ||
      (killed ? *killed : plan_->ended_for_lack_of_memory(hook.pause))) {
    tell_of_kill(title(), hook);
  }
  tell_of_refused_forks(hook);
}

std::string LimitedWorker::describe_limits() const {
  auto limits = decision_.limits;
  if (uses_cores()) limits.cpuset = cores_;
  auto text = limits.describe();
  if (store_room_bytes_ > 0 && (limits.memory || limits.memory_high)) {
    text += "; plus " + format_size(store_room_bytes_) + " for the object store";
  }
  if (surplus_bytes_ > 0)
    text += "; plus " + format_size(surplus_bytes_) + " left by earlier tasks";
  return text;
}

void LimitedWorker::tell_of_kill(const std::string& victim, const HookServices& hook) const {
  const auto& cap = decision_.limits.memory;
  const auto limit = format_size(cap.value_or(0)) + ", from " + decision_.memory_source;
  auto cause = "Its memory limit was " + limit;
  if (!cap || !(killed_here_ || may_have_met_cap(group_))) {
    cause = cap ? "It was within its own limit of " + limit : "It had no memory limit of its own";
    cause += ", so it was the node's memory, or a limit on the node, that ran out";
  }
  const auto text = victim + " was killed for lack of memory (OOM). " + cause;
  hook.notify(text);
  hook.note_oom_kill(text);
}

void LimitedWorker::tell_of_refused_forks(const HookServices& hook) {
  const auto& most = decision_.limits.pids;
  if (!most || refused_forks(group_) == 0) return;
  tell_once("pids",
            "could not start a thread or a process. Its pids limit is " + std::to_string(*most),
            hook);
}

void LimitedWorker::tell_once(const std::string& topic, const std::string& text,
                              const HookServices& hook) {
  if (contains(told_, topic)) return;
  told_.push_back(topic);
  hook.notify(title() + " " + text);
}

std::string LimitedWorker::title() const {
  return "worker " + id_ + (pid_ == 0 ? "" : " (pid " + std::to_string(pid_) + ")");
}

}  // namespace rayenv::cgroup
