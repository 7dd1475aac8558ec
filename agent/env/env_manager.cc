#include "agent/env/env_manager.h"

#include <rayenv/quantity.hpp>

#include "agent/observe/incidents.h"
#include "agent/observe/metrics.h"
#include "agent/plugins/saved_scope.h"

namespace rayenv::agent {
namespace {

constexpr int32_t kDefaultTimeoutSeconds = 600;
constexpr size_t kFailuresKept = 32;
// Drivers hear of a setup after the first, and then ever less often, down to the second.
constexpr auto kFirstProgress = std::chrono::seconds(5);
constexpr auto kRarestProgress = std::chrono::seconds(60);
constexpr const char* kSavedEnvs = "env/";
constexpr const char* kSavedNames = "named env/";

std::chrono::milliseconds since(Clock::time_point start) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
}

std::string place_of(const SetupTrace& trace) {
  const auto plugin = trace.current();
  return plugin.empty() ? "waiting for an earlier setup of the same env to be undone"
                        : "in the plugin " + plugin;
}

}  // namespace

struct EnvManager::Entry {
  Env env;  // The build's alone until `outcome` is set.
  std::optional<Status> outcome;
  size_t pins = 0;
  std::stop_source stop;
  std::shared_ptr<JobLog> log;  // Null once built.
  const std::shared_ptr<SetupTrace> trace = std::make_shared<SetupTrace>();
  std::set<std::string> jobs;  // Those that have asked for it, and so have had the notices.
  bool starts_job = false;     // It is for one process alone, which starts a job's driver.
  bool has_timed_out = false;
  Strings notices;
  Strings known_notices;  // What its job has heard from the setup that it first waited for.
  Clock::time_point start = Clock::now();
  Clock::time_point touched = Clock::now();  // When its holders last changed or were checked.
  Clock::time_point next_progress = start + kFirstProgress;
  std::chrono::milliseconds setup_time = {};

  bool serves_one_job() const {
    return outcome && !(env.scope.leases.empty() && env.scope.projects.empty());
  }
};

EnvManager::EnvManager(const PluginSet& plugins, FieldRules rules, RetryRules retries, Tasks& tasks,
                       Notifier notifier, SupervisorLink& supervisor, std::string node_address)
    : plugins_(plugins),
      rules_(std::move(rules)),
      retries_(retries),
      tasks_(tasks),
      notifier_(std::move(notifier)),
      supervisor_(supervisor),
      node_address_(std::move(node_address)) {}

void EnvManager::keep_entry(const Entry& entry) {
  auto steps = Json::array();
  for (const auto& step : entry.trace->steps()) steps.push_back({step.plugin, step.time.count()});
  supervisor_.save(kSavedEnvs + entry.env.spec.id,
                   pack({{"env", entry.env.save()},
                         {"ready", entry.outcome.has_value()},
                         {"starts_job", entry.starts_job},
                         {"jobs", entry.jobs},
                         {"notices", entry.notices},
                         {"steps", steps},
                         {"start", entry.start.time_since_epoch().count()},
                         {"setup_time", entry.setup_time.count()}}));
}

std::map<std::string, EnvRef> EnvManager::resume(SavedState& saved_state, Store& store) {
  std::map<std::string, EnvRef> ready;
  std::vector<EntryPtr> unfinished;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, kept] : saved_state.take(kSavedEnvs)) {
    const auto saved = unpack(kept.value);
    auto env = Env::load(saved.at("env"), plugins_, store);
    if (!env.ok()) {
      log(Level::kError, "env " + id + " is lost: " + env.status().message());
      supervisor_.drop(kSavedEnvs + id);
      continue;
    }
    const auto entry = std::make_shared<Entry>();
    entry->env = std::move(*env);
    occupied_.insert(id);
    if (saved.at("ready") == false) {
      unfinished.push_back(entry);
      continue;
    }
    entry->outcome = Status();
    for (const auto& step : saved.at("steps")) {
      entry->trace->add_step({step.at(0), Clock::duration(step.at(1).get<int64_t>())});
    }
    saved.at("starts_job").get_to(entry->starts_job);
    saved.at("jobs").get_to(entry->jobs);
    saved.at("notices").get_to(entry->notices);
    entry->start = Clock::time_point(Clock::duration(saved.at("start").get<int64_t>()));
    entry->setup_time = std::chrono::milliseconds(saved.at("setup_time").get<int64_t>());
    entries_[id] = entry;
    ready[id] = pin(entry);
    if (const int count = saved_state.references[without_setup_number(id)]; count > 0) {
      auto& references = references_[without_setup_number(id)];
      references.count = count;
      references.setups[id] = ready[id];
    }
  }
  // Undoing a setup may evict projects, so the ready setups must hold theirs first.
  for (const auto& entry : unfinished) tasks_.post([this, entry] { destroy(*entry); });
  for (const auto& [name, kept] : saved_state.take(kSavedNames)) {
    if (ready.contains(kept.value)) kept_[name] = ready[kept.value];
  }
  return ready;
}

Result<EnvRef> EnvManager::acquire(const EnvSpec& spec, const EnvRequest& request) {
  RAYENV_TRY(check_id("job_id", request.job_id));
  if (request.timeout_seconds < -1) {
    return error("setup_timeout_seconds must be positive, or -1 for no limit");
  }
  JobLog job_log(spec.id);
  RAYENV_TRY(job_log.add_job(request.job_id, request.log_files));
  for (int64_t number = 1;; ++number) {
    auto [env, worth_retrying] = attempt(spec, request, job_log);
    if (!worth_retrying) return env;
    if (number < retries_.attempts) {
      job_log.write(Level::kInfo, "attempt " + std::to_string(number + 1) + " of " +
                                      std::to_string(retries_.attempts) + " at env " + spec.id +
                                      " follows");
    }
    std::unique_lock lock(mutex_);
    if (number >= retries_.attempts) {
      remembered_[spec.id] = {env.status(), Clock::now() + retries_.failure_ttl};
      return env;
    }
    if (changed_.wait_for(lock, retries_.interval, [this] { return stopping_; })) return env;
  }
}

EnvRef EnvManager::acquire_again(const std::string& id, const std::string& job_id) {
  const std::lock_guard lock(mutex_);
  const auto entry = usable_setup(id, job_id);
  if (stopping_ || !entry || !entry->jobs.contains(job_id)) return nullptr;
  return entry->outcome && entry->outcome->ok() ? pin(entry) : nullptr;
}

EnvManager::Attempt EnvManager::attempt(const EnvSpec& spec, const EnvRequest& request,
                                        const JobLog& job_log) {
  std::unique_lock lock(mutex_);
  auto entry = join(spec, request, job_log, {});
  auto env = entry.ok() ? pin(*entry) : nullptr;
  auto status = entry.ok() ? await(lock, **entry, request) : entry.status();
  EnvRef other_jobs;  // While it is held, usable_setup() knows that the env serves one job.
  if (status.ok() && !(*entry)->jobs.contains(request.job_id)) {
    other_jobs = std::move(env);
    entry = join(spec, request, job_log, (*entry)->notices);
    env = entry.ok() ? pin(*entry) : nullptr;
    status = entry.ok() ? await(lock, **entry, request) : entry.status();
  }
  const bool logged_by_build = entry.ok() && (*entry)->outcome;
  const bool worth_retrying = entry.ok() && !request.stop.stop_requested() &&
                              (!(*entry)->outcome || (*entry)->env.create_failed);
  lock.unlock();
  if (status.ok()) return {env};
  if (!logged_by_build)
    job_log.write(Level::kError, "env " + spec.id + " failed: " + status.message());
  return {status, worth_retrying};
}

std::vector<EnvManager::EntryPtr> EnvManager::setups_of(const std::string& id) const {
  const auto wanted = without_setup_number(id);
  std::vector<EntryPtr> setups;
  for (auto listed = entries_.lower_bound(wanted);
       listed != entries_.end() && without_setup_number(listed->first) == wanted; ++listed) {
    setups.push_back(listed->second);
  }
  std::ranges::sort(setups, {}, [](const EntryPtr& entry) { return entry->start; });
  return setups;
}

EnvManager::EntryPtr EnvManager::usable_setup(const std::string& id,
                                              const std::string& job_id) const {
  EntryPtr latest;
  bool is_shared = true;
  for (const auto& entry : setups_of(id)) {
    if (entry->starts_job) continue;
    if (entry->jobs.contains(job_id)) return entry;
    is_shared = is_shared && !entry->serves_one_job();
    latest = entry;
  }
  return is_shared ? latest : nullptr;
}

Result<EnvManager::EntryPtr> EnvManager::join(const EnvSpec& spec, const EnvRequest& request,
                                              const JobLog& job_log, const Strings& known_notices) {
  if (stopping_) return error("the node is stopping");
  const auto& job_id = request.job_id;
  auto entry = request.starts_job ? nullptr : usable_setup(spec.id, job_id);
  const bool is_new = !entry;
  std::erase_if(remembered_, [](const auto& item) { return item.second.until <= Clock::now(); });
  if (is_new && remembered_.contains(spec.id)) return remembered_[spec.id].failure;
  if (is_new) {
    entry = std::make_shared<Entry>();
    entry->log = std::make_shared<JobLog>(spec.id);
    entry->log->copy_to([trace = entry->trace](Level level, std::string_view message) {
      if (level >= Level::kInfo) trace->add_output(message);
    });
  }
  if (entry->log) entry->log->include(job_log);
  if (is_new) {
    entry->env.spec = spec;
    auto plan = plan_env(spec, plugins_, rules_);
    if (!plan.ok()) {
      entry->jobs.insert(job_id);
      metrics::time_setup(metrics::Setup::kFailed, since(entry->start));
      record_failure(*entry, plan.status());
      return plan.status();
    }
    entry->env.steps = std::move(plan->steps);
    entry->env.warm = std::move(plan->warm);
    entry->notices = std::move(plan->notices);
    entry->known_notices = known_notices;
    entry->starts_job = request.starts_job;
    if (request.starts_job) entry->env.warm.enabled = false;  // A template would serve one worker.
    auto& id = entry->env.spec.id;
    for (int number = 2; entries_.contains(id); ++number)
      id = spec.id + "-" + std::to_string(number);
    entries_[id] = entry;
    tasks_.post([this, entry, job_id] { build(entry, job_id); });
  }
  if (entry->jobs.insert(job_id).second) {
    if (entry->outcome) keep_entry(*entry);
    for (const auto& notice : entry->notices) tell(*entry, job_id, notice);
    if (entry->outcome && !job_id.empty()) {
      const auto log = std::make_shared<JobLog>(spec.id);
      log->include(job_log);
      tasks_.post([log, id = entry->env.spec.id] {
        log->write(Level::kInfo, "env " + id + " is already set up");
      });
    }
  }
  return entry;
}

Status EnvManager::await(std::unique_lock<std::mutex>& lock, Entry& entry,
                         const EnvRequest& request) {
  const auto seconds =
      request.timeout_seconds == 0 ? kDefaultTimeoutSeconds : request.timeout_seconds;
  const auto over = [&] { return entry.outcome.has_value() || stopping_; };
  const auto deadline =
      seconds < 0 ? Clock::time_point::max() : Clock::now() + std::chrono::seconds(seconds);
  while (!changed_.wait_until(lock, request.stop,
                              Clock::time_point(std::min(deadline, entry.next_progress)), over) &&
         !request.stop.stop_requested() && Clock::now() < deadline) {
    tell_progress(entry);
  }
  if (entry.outcome) return *entry.outcome;
  if (stopping_) return error("the node is stopping");
  if (request.stop.stop_requested()) {
    return Status(RAYENV_CANCELLED, "the setup was stopped, as nothing seemed to wait for it")
        .hint("submit the task again");
  }
  auto status =
      error("the setup timed out after " + std::to_string(seconds) + " s, " +
            place_of(*entry.trace))
          .hint(
              R"(raise setup_timeout_seconds: runtime_env={"config": {"setup_timeout_seconds": )" +
              std::to_string(int64_t{seconds} * 2) + "}}");
  entry.has_timed_out = true;
  record_failure(entry, status);
  return status;
}

void EnvManager::tell(const Entry& entry, const std::string& job_id, const std::string& notice) {
  if (std::ranges::count(entry.known_notices, notice) == 0) notifier_(job_id, notice);
}

void EnvManager::tell_progress(Entry& entry) {
  const auto now = Clock::now();
  if (now < entry.next_progress) return;  // Another waiter has told.
  entry.next_progress = now + std::min<Clock::duration>(2 * (now - entry.start), kRarestProgress);
  const auto id = short_id(entry.env.spec.id);
  const auto output = entry.trace->output();
  const auto own = entry.trace->current() + ": ";
  const auto latest = !output.empty() && output.back().starts_with(own)
                          ? ": " + output.back().substr(own.size())
                          : "";
  const auto text = "after " + format_number(in_seconds(now - entry.start), 0) + " s, env " + id +
                    " on " + node_address_ + " is " + place_of(*entry.trace) + latest +
                    " (`rayenv logs " + id + "` there follows it)";
  for (const auto& job : entry.jobs) notifier_(job, text);
}

void EnvManager::build(const EntryPtr& entry, const std::string& job_id) {
  const auto& spec = entry->env.spec;
  CallInputs inputs{.job_id = job_id,
                    .starts_job = entry->starts_job,
                    .stop = entry->stop.get_token(),
                    .log = entry->log};
  inputs.notify = [&](const std::string& notice) {
    const std::lock_guard lock(mutex_);
    entry->notices.push_back(notice);
    for (const auto& job : entry->jobs) tell(*entry, job, notice);
  };
  std::unique_lock lock(mutex_);
  // The hooks of one env never overlap, so an earlier life of it has to end first.
  if (!changed_.wait(lock, inputs.stop, [&] { return !occupied_.contains(spec.id); })) return;
  occupied_.insert(spec.id);
  lock.unlock();

  inputs.log->write(Level::kInfo,
                    "setting up env " + spec.id + " with " + rayenv::join(spec.own_fields(), ", "));
  // Only this thread changes the notices.
  for (const auto& notice : entry->notices) inputs.log->write(Level::kWarning, notice);
  const auto status = run_hooks(*entry, inputs);
  if (status.ok()) {
    inputs.log->write(Level::kInfo, "env " + spec.id + " is ready after " +
                                        std::to_string(since(entry->start).count()) + " ms");
  } else {
    inputs.log->write(Level::kError, "env " + spec.id + " failed: " + status.message());
    destroy(*entry);
  }

  lock.lock();
  entry->trace->enter("");
  entry->outcome = status;
  entry->setup_time = since(entry->start);
  const auto unless_ready = entry->pins == 0 && !entry->has_timed_out ? metrics::Setup::kCancelled
                                                                      : metrics::Setup::kFailed;
  metrics::time_setup(status.ok() ? metrics::Setup::kReady : unless_ready,
                      Clock::now() - entry->start);
  if (status.ok()) {
    if (entry->next_progress > entry->start + kFirstProgress) {
      const auto text = "env " + short_id(spec.id) + " on " + node_address_ + " is ready after " +
                        format_number(in_seconds(entry->setup_time), 0) + " s";
      for (const auto& job : entry->jobs) notifier_(job, text);
    }
    // The other jobs that waited now run the plugins for themselves: see attempt().
    if (entry->serves_one_job()) entry->jobs = {job_id};
    keep_entry(*entry);
    if (entry->pins == 0) tasks_.post([this, entry] { destroy(*entry); });
  } else {
    if (entry->pins > 0) record_failure(*entry, status);
    forget(*entry);
  }
  entry->log = nullptr;
  changed_.notify_all();
}

Status EnvManager::run_hooks(Entry& entry, const CallInputs& inputs) {
  const bool has_deletes = std::ranges::any_of(
      entry.env.steps, [](const auto& step) { return step.plugin->has(Hook::kDeleteEnv); });
  try {
    RAYENV_TRY(entry.env.build(inputs, plugins_, rules_, [&](const std::string& plugin) {
      entry.trace->enter(plugin);
      const std::lock_guard lock(mutex_);
      if (has_deletes && entry.env.created > 0) keep_entry(entry);
    }));
    return entry.env.check();
  } catch (const std::exception& problem) {
    return error("the agent failed during the setup: " + entry.env.scope.redact(problem.what()));
  }
}

void EnvManager::destroy(Entry& entry) {
  entry.env.destroy([&] { supervisor_.drop(kSavedEnvs + entry.env.spec.id); });
  log(Level::kInfo, "deleted env " + entry.env.spec.id);
  const std::lock_guard lock(mutex_);
  occupied_.erase(entry.env.spec.id);
  changed_.notify_all();
}

void EnvManager::record_failure(const Entry& entry, const Status& status) {
  auto info = describe(entry, "failed");
  info.error = status.message();
  note_incident(
      {"setup", info.error, info.spec.id, "", info.job_ids.empty() ? "" : *info.job_ids.rbegin()});
  std::erase_if(failures_, [&](const EnvInfo& other) { return other.spec.id == info.spec.id; });
  failures_.push_front(std::move(info));
  if (failures_.size() > kFailuresKept) failures_.pop_back();
}

void EnvManager::forget(const Entry& entry) {
  const auto listed = entries_.find(entry.env.spec.id);
  if (listed != entries_.end() && listed->second.get() == &entry) entries_.erase(listed);
}

EnvRef EnvManager::pin(const EntryPtr& entry) {
  ++entry->pins;
  return {&entry->env, [this, entry](const Env*) { unpin(entry); }};
}

void EnvManager::unpin(const EntryPtr& entry) {
  {
    const std::lock_guard lock(mutex_);
    entry->touched = Clock::now();
    if (--entry->pins > 0) return;
    forget(*entry);
    if (entry->outcome && entry->outcome->ok()) tasks_.post([this, entry] { destroy(*entry); });
  }
  entry->stop.request_stop();
}

Result<EnvRef> EnvManager::find(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto listed = entries_.find(id);
  if (listed != entries_.end() && listed->second->outcome) return pin(listed->second);
  return error("env " + id + " was released before its worker started");
}

void EnvManager::add_reference(const EnvRef& env) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  auto& references = references_[without_setup_number(env->spec.id)];
  ++references.count;
  references.setups.try_emplace(env->spec.id, env);
  entries_.at(env->spec.id)->touched = Clock::now();
}

Result<EnvRef> EnvManager::drop_reference(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto held = references_.find(without_setup_number(id));
  if (held == references_.end()) return error("env " + id + " has no reference to drop");
  const auto any_setup = held->second.setups.begin()->second;
  if (--held->second.count > 0) return any_setup;
  const auto last = std::make_shared<References>(std::move(references_.extract(held).mapped()));
  return EnvRef(last, any_setup.get());
}

void EnvManager::drop_abandoned(Clock::duration quiet,
                                const std::function<bool(const std::string&)>& has_ended) {
  std::vector<EnvRef> dropped;  // Outlives the lock.
  std::unique_lock lock(mutex_);
  const auto entries = entries_;
  for (const auto& [id, entry] : entries) {
    const auto env_id = without_setup_number(id);
    const auto touched = entry->touched;
    const auto only_references_hold = [&, &id = id, &entry = entry] {
      return references_.contains(env_id) && references_[env_id].setups.contains(id) &&
             entry->pins == 1 && references_[env_id].setups[id].use_count() == 1;
    };
    if (!only_references_hold() || Clock::now() - touched < quiet) continue;
    // The one process that a supervisor's setup is for has ended, though its job never does.
    const auto jobs = entry->starts_job ? std::set<std::string>() : entry->jobs;
    lock.unlock();
    const bool all_ended = std::all_of(jobs.rbegin(), jobs.rend(), has_ended);
    lock.lock();
    const bool is_untouched = std::exchange(entry->touched, Clock::now()) == touched;
    if (!all_ended || !is_untouched || !only_references_hold()) continue;
    auto& setups = references_[env_id].setups;
    dropped.push_back(std::move(setups.extract(id).mapped()));
    if (!setups.empty()) continue;
    references_.erase(env_id);
    supervisor_.send({"abandoned", env_id});
  }
}

void EnvManager::keep(const std::string& name, const EnvRef& env) {
  EnvRef earlier;  // Outlives the lock.
  const std::lock_guard lock(mutex_);
  supervisor_.save(kSavedNames + name, env->spec.id);
  if (!stopping_) earlier = std::exchange(kept_[name], env);
}

EnvInfo EnvManager::describe(const Entry& entry, std::string state) const {
  EnvInfo info{.spec = entry.env.spec,
               .state = std::move(state),
               .setup_time = entry.outcome ? entry.setup_time : since(entry.start),
               .job_ids = entry.jobs,
               .trace = entry.trace,
               .starts_job = entry.starts_job};
  info.job_ids.erase("");
  if (info.state == "building") info.references = static_cast<int>(entry.pins);
  if (info.state != "ready") return info;
  const auto references = references_.find(without_setup_number(info.spec.id));
  info.references = references == references_.end() ? 0 : references->second.count;
  info.facts = entry.env.scope.facts;
  for (const auto& lease : entry.env.scope.leases) info.stored.push_back(lease->path());
  return info;
}

std::vector<EnvInfo> EnvManager::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<EnvInfo> infos;
  for (const auto& [id, entry] : entries_) {
    infos.push_back(describe(*entry, entry->outcome ? "ready" : "building"));
  }
  for (const auto& failure : failures_) {
    if (!entries_.contains(failure.spec.id)) infos.push_back(failure);
  }
  return infos;
}

void EnvManager::stop() {
  decltype(references_) references;  // These two outlive the lock.
  decltype(kept_) kept;
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  references.swap(references_);
  kept.swap(kept_);
  changed_.notify_all();
}

}  // namespace rayenv::agent
