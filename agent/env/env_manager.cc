#include "agent/env/env_manager.h"

#include "agent/observe/metrics.h"

namespace rayenv::agent {

constexpr int32_t kDefaultTimeoutSeconds = 600;
constexpr const char* kSavedEnvs = "env/";

EnvManager::EnvManager(const PluginSet& plugins, FieldRules rules, RetryRules retries, Tasks& tasks,
                       Notifier notifier, SupervisorLink& supervisor, std::string node_address)
    : plugins_(plugins),
      rules_(std::move(rules)),
      retries_(retries),
      tasks_(tasks),
      supervisor_(supervisor),
      notices_(std::move(notifier), std::move(node_address)) {}

std::map<std::string, EnvRef> EnvManager::resume(SavedState& saved_state, Store& store) {
  std::map<std::string, EnvRef> ready;
  std::vector<SetupPtr> unfinished;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, item] : saved_state.take(kSavedEnvs)) {
    const auto setup = EnvSetup::load(item.value, plugins_, store);
    if (!setup.ok()) {
      log(Level::kError,
          "cannot restore env " + id + " from the previous host: " + setup.status().message());
      supervisor_.drop(kSavedEnvs + id);
      continue;
    }
    occupied_.insert(id);
    if ((*setup)->is_ready()) {
      ready[id] = hold(setups_[id] = *setup);
    } else {
      unfinished.push_back(*setup);
    }
  }
  // Undoing a setup may evict projects, so the ready setups must hold theirs first.
  for (const auto& setup : unfinished) tasks_.post([this, setup] { destroy(*setup); });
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
    if (number >= retries_.attempts) {
      const std::lock_guard lock(mutex_);
      failed_.cache(spec.id, env.status(), retries_.failure_ttl);
      return env;
    }
    job_log.write(Level::kInfo, "trying env " + spec.id + " again: attempt " +
                                    std::to_string(number + 1) + " of " +
                                    std::to_string(retries_.attempts));
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, retries_.interval, [this] { return stopping_; })) return env;
  }
}

EnvRef EnvManager::acquire_again(const std::string& env_id, const std::string& job_id) {
  const std::lock_guard lock(mutex_);
  const auto setup = usable_setup(env_id, job_id);
  if (stopping_ || !setup || !setup->jobs.contains(job_id)) return nullptr;
  return setup->is_ready() ? hold(setup) : nullptr;
}

EnvManager::Attempt EnvManager::attempt(const EnvSpec& spec, const EnvRequest& request,
                                        const JobLog& job_log) {
  std::unique_lock lock(mutex_);
  auto setup = join(spec, request, job_log, {});
  auto env = setup.ok() ? hold(*setup) : nullptr;
  auto status = setup.ok() ? await(lock, **setup, request) : setup.status();
  // Holding the other job's setup shows usable_setup() that the env is not shared.
  EnvRef other_jobs_env;
  if (status.ok() && !(*setup)->jobs.contains(request.job_id)) {
    other_jobs_env = std::move(env);
    setup = join(spec, request, job_log, (*setup)->notices);
    env = setup.ok() ? hold(*setup) : nullptr;
    status = setup.ok() ? await(lock, **setup, request) : setup.status();
  }
  const bool logged_by_build = setup.ok() && (*setup)->outcome;
  const bool worth_retrying = setup.ok() && !request.stop.stop_requested() &&
                              (!(*setup)->outcome || (*setup)->env.create_failed);
  lock.unlock();
  if (status.ok()) return {env};
  if (!logged_by_build)
    job_log.write(Level::kError, "env " + spec.id + " failed: " + status.message());
  return {status, worth_retrying};
}

EnvManager::SetupPtr EnvManager::usable_setup(const std::string& env_id,
                                              const std::string& job_id) const {
  SetupPtr latest;
  bool is_shared = true;
  for (auto listed = setups_.lower_bound(env_id);
       listed != setups_.end() && without_setup_number(listed->first) == env_id; ++listed) {
    const auto& setup = listed->second;
    if (setup->starts_job) continue;
    if (setup->jobs.contains(job_id)) return setup;
    is_shared = is_shared && !setup->serves_one_job();
    if (!latest || setup->start > latest->start) latest = setup;
  }
  return is_shared ? latest : nullptr;
}

Result<EnvManager::SetupPtr> EnvManager::join(const EnvSpec& spec, const EnvRequest& request,
                                              const JobLog& job_log, const Strings& known_notices) {
  if (stopping_) return error("the node is stopping");
  const auto& job_id = request.job_id;
  auto setup = request.starts_job ? nullptr : usable_setup(spec.id, job_id);
  if (!setup) {
    RAYENV_ASSIGN(begun, begin_setup(spec, request));
    setup = begun;
    setup->known_notices = known_notices;
  }
  if (setup->log) setup->log->include(job_log);
  if (!setup->jobs.insert(job_id).second) return setup;
  notices_.repeat_for(*setup, job_id);
  if (setup->outcome) save(*setup);
  if (setup->outcome && !job_id.empty()) {
    const auto log = std::make_shared<JobLog>(spec.id);
    log->include(job_log);
    tasks_.post([log, id = setup->env.spec.id] {
      log->write(Level::kInfo, "env " + id + " is already set up");
    });
  }
  return setup;
}

Result<EnvManager::SetupPtr> EnvManager::begin_setup(const EnvSpec& spec,
                                                     const EnvRequest& request) {
  RAYENV_TRY(failed_.cached_failure(spec.id));
  auto setup = std::make_shared<EnvSetup>();
  setup->env.spec = spec;
  auto plan = plan_env(spec, plugins_, rules_);
  if (!plan.ok()) {
    setup->jobs.insert(request.job_id);
    metrics::time_setup(metrics::Setup::kFailed, setup->age());
    failed_.record(*setup, plan.status());
    return plan.status();
  }
  setup->env.steps = std::move(plan->steps);
  setup->env.warm = std::move(plan->warm);
  setup->notices = std::move(plan->notices);
  setup->starts_job = request.starts_job;
  // A job supervisor runs none of the job's code, so it needs no preloads.
  if (request.starts_job)
    setup->env.warm = {.enabled = setup->env.warm.enabled, .follows_node = false};
  setup->log = std::make_shared<JobLog>(spec.id);
  setup->log->copy_to([trace = setup->trace](Level level, std::string_view message) {
    if (level >= Level::kInfo) trace->add_output(message);
  });
  auto& id = setup->env.spec.id;
  for (int number = 2; setups_.contains(id); ++number) id = spec.id + "-" + std::to_string(number);
  setups_[id] = setup;
  tasks_.post([this, setup, job_id = request.job_id] { build(setup, job_id); });
  return setup;
}

Status EnvManager::await(std::unique_lock<std::mutex>& lock, EnvSetup& setup,
                         const EnvRequest& request) {
  const auto seconds =
      request.timeout_seconds == 0 ? kDefaultTimeoutSeconds : request.timeout_seconds;
  const auto over = [&] { return setup.outcome.has_value() || stopping_; };
  const auto deadline =
      seconds < 0 ? Clock::time_point::max() : Clock::now() + std::chrono::seconds(seconds);
  while (!changed_.wait_until(
             lock, request.stop,
             Clock::time_point(std::min(deadline, SetupNotices::next_progress_time(setup))),
             over) &&
         !request.stop.stop_requested() && Clock::now() < deadline) {
    notices_.report_progress_if_due(setup);
  }
  if (setup.outcome) return *setup.outcome;
  if (stopping_) return error("the node is stopping");
  if (request.stop.stop_requested()) {
    return Status(RAYENV_CANCELLED,
                  "the setup was stopped, as no task or actor seemed to need the env")
        .hint("submit the task again");
  }
  const auto advice =
      R"(raise setup_timeout_seconds: runtime_env={"config": {"setup_timeout_seconds": )" +
      std::to_string(int64_t{seconds} * 2) + "}}";
  auto status = error("the setup timed out after " + std::to_string(seconds) + " s, " +
                      current_step_of(setup))
                    .hint(advice);
  setup.has_timed_out = true;
  failed_.record(setup, status);
  return status;
}

void EnvManager::build(const SetupPtr& setup, const std::string& job_id) {
  const auto& spec = setup->env.spec;
  CallInputs inputs{.job_id = job_id,
                    .starts_job = setup->starts_job,
                    .stop = setup->stop.get_token(),
                    .log = setup->log};
  inputs.notify = [&](const std::string& notice) {
    const std::lock_guard lock(mutex_);
    notices_.add(*setup, notice);
  };
  std::unique_lock lock(mutex_);
  // Hooks for one setup id never overlap, so an earlier setup with this id must be undone first.
  if (!changed_.wait(lock, inputs.stop, [&] { return !occupied_.contains(spec.id); })) return;
  occupied_.insert(spec.id);
  lock.unlock();

  inputs.log->write(Level::kInfo,
                    "setting up env " + spec.id + " with " + rayenv::join(spec.own_fields(), ", "));
  // Only this thread changes the notices.
  for (const auto& notice : setup->notices) inputs.log->write(Level::kWarning, notice);
  const auto status = run_hooks(*setup, inputs);
  if (status.ok()) {
    inputs.log->write(Level::kInfo, "env " + spec.id + " is ready after " +
                                        std::to_string(setup->age().count()) + " ms");
  } else {
    inputs.log->write(Level::kError, "env " + spec.id + " failed: " + status.message());
    destroy(*setup);
  }

  lock.lock();
  setup->trace->enter("");
  setup->outcome = status;
  setup->setup_time = setup->age();
  const auto unless_ready = setup->holders == 0 && !setup->has_timed_out
                                ? metrics::Setup::kCancelled
                                : metrics::Setup::kFailed;
  metrics::time_setup(status.ok() ? metrics::Setup::kReady : unless_ready,
                      Clock::now() - setup->start);
  if (status.ok()) {
    notices_.report_ready(*setup);
    // The other jobs that waited now run the plugins for themselves: see attempt().
    if (setup->serves_one_job()) setup->jobs = {job_id};
    save(*setup);
    if (setup->holders == 0) tasks_.post([this, setup] { destroy(*setup); });
  } else {
    if (setup->holders > 0) failed_.record(*setup, status);
    forget(*setup);
  }
  setup->log = nullptr;
  changed_.notify_all();
}

Status EnvManager::run_hooks(EnvSetup& setup, const CallInputs& inputs) {
  const bool has_deletes = std::ranges::any_of(
      setup.env.steps, [](const auto& step) { return step.plugin->has(Hook::kDeleteEnv); });
  try {
    RAYENV_TRY(setup.env.build(inputs, plugins_, rules_, [&](const std::string& plugin) {
      setup.trace->enter(plugin);
      const std::lock_guard lock(mutex_);
      if (has_deletes && setup.env.created > 0) save(setup);
    }));
    return setup.env.check();
  } catch (const std::exception& problem) {
    return error("the agent failed during the setup: " + setup.env.scope.redact(problem.what()));
  }
}

void EnvManager::destroy(EnvSetup& setup) {
  setup.env.destroy([&] { supervisor_.drop(kSavedEnvs + setup.env.spec.id); });
  log(Level::kInfo, "deleted env " + setup.env.spec.id);
  const std::lock_guard lock(mutex_);
  occupied_.erase(setup.env.spec.id);
  changed_.notify_all();
}

void EnvManager::save(const EnvSetup& setup) {
  supervisor_.save(kSavedEnvs + setup.env.spec.id, setup.save());
}

void EnvManager::forget(const EnvSetup& setup) {
  const auto listed = setups_.find(setup.env.spec.id);
  if (listed != setups_.end() && listed->second.get() == &setup) setups_.erase(listed);
}

EnvRef EnvManager::hold(const SetupPtr& setup) {
  ++setup->holders;
  return {&setup->env, [this, setup](const Env*) { release(setup); }};
}

void EnvManager::release(const SetupPtr& setup) {
  {
    const std::lock_guard lock(mutex_);
    setup->last_release = Clock::now();
    if (--setup->holders > 0) return;
    forget(*setup);
    if (setup->is_ready()) tasks_.post([this, setup] { destroy(*setup); });
  }
  setup->stop.request_stop();
}

Result<EnvRef> EnvManager::find(const std::string& setup_id) {
  const std::lock_guard lock(mutex_);
  const auto listed = setups_.find(setup_id);
  if (listed != setups_.end() && listed->second->outcome) return hold(listed->second);
  return error("env " + setup_id + " was released before its worker started");
}

std::optional<std::set<std::string>> EnvManager::jobs_if_idle(const std::string& setup_id,
                                                              Clock::duration idle_time) const {
  const std::lock_guard lock(mutex_);
  const auto& setup = *setups_.at(setup_id);
  if (setup.holders != 1 || Clock::now() - setup.last_release < idle_time) return {};
  // A setup with starts_job has no users once its process has ended, although the dashboard's job,
  // which requested the setup, never ends.
  return setup.starts_job ? std::set<std::string>() : setup.jobs;
}

std::vector<EnvInfo> EnvManager::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<EnvInfo> infos;
  for (const auto& [id, setup] : setups_) {
    infos.push_back(setup->describe(setup->outcome ? "ready" : "building"));
  }
  for (const auto& failure : failed_.latest()) {
    if (!setups_.contains(failure.spec.id)) infos.push_back(failure);
  }
  return infos;
}

void EnvManager::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

}  // namespace rayenv::agent
