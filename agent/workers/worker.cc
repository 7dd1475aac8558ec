#include "agent/workers/worker.h"

#include "agent/observe/incidents.h"
#include "agent/observe/metrics.h"
#include "agent/plugins/saved_scope.h"
#include "agent/workers/bash_env.h"

namespace rayenv::agent {
namespace {

constexpr auto kInspectTimeout = std::chrono::milliseconds(100);

// Returns the RAYENV_FOLLOW_* flags of the plugins that need the report, or 0 if all plugins do.
uint32_t follows_needed(const WorkerReport& last, const WorkerReport& report) {
  if (report.grant != last.grant || report.job_id != last.job_id) return 0;
  const auto& was = last.activity;
  const auto& now = report.activity;
  const bool puts =
      now.put_pending_bytes != was.put_pending_bytes || now.put_total_bytes != was.put_total_bytes;
  return (now.idle != was.idle ? RAYENV_FOLLOW_TASKS : 0) | (puts ? RAYENV_FOLLOW_PUTS : 0);
}

}  // namespace

// A hook call in progress. The hook works on copies, so it can be abandoned while it still runs.
struct Worker::Pending {
  CallInputs inputs;
  Scope scope;
  EnvRef env;
  Strings notices;
  std::mutex mutex;  // Guards the two below.
  std::optional<Status> outcome;
  bool abandoned = false;
  std::condition_variable finished;
};

Worker::Worker(const WorkerContext& context, WorkerRequest request)
    : context_(context),
      has_launcher_(request.has_launcher),
      inspections_(request.id, context.hook_timeout),
      env_(std::move(request.env)),
      inputs_{.job_id = request.job_id,
              .worker_id = request.id,
              .worker_type = request.type,
              .language = request.language,
              .base_env = request.base_env} {
  std::map<const Plugin*, std::string> specs;
  if (env_) {
    inputs_.env_id = env_->spec.id;
    inputs_.runtime_env = env_->spec.text;
    scope_ = env_->scope;
    for (const auto& step : env_->steps) specs[step.plugin] = step.spec;
  }
  info_ = {request.id, 0, request.job_id, inputs_.env_id, request.type, {}, scope_.facts};
  for (const auto& plugin : context.plugins.in_order()) {
    const bool asked = specs.contains(plugin.get());
    if (!plugin->has_worker_hooks() || !(asked || plugin->serves_every_worker())) continue;
    steps_.push_back({plugin.get(), asked ? specs[plugin.get()] : "{}"});
    info_.plugins.push_back(plugin->name());
  }
}

void Worker::save_to_supervisor() const {
  // A worker with no hooks has its env's scope, which is not saved again.
  const auto shared_leases = env_ ? env_->scope.leases.size() : 0;
  context_.supervisor.save(
      kSavedWorkers + inputs_.worker_id,
      pack({{"id", inputs_.worker_id},
            {"job_id", inputs_.job_id},
            {"type", inputs_.worker_type},
            {"language", inputs_.language},
            {"env_id", inputs_.env_id},
            {"has_launcher", has_launcher_},
            {"whole", is_resumable_},
            {"pid", inputs_.pid},
            {"warm", info().warm},
            {"scope", steps_.empty() ? Json() : save_scope(scope_, shared_leases)}}));
}

WorkerRequest Worker::saved_request(const std::string& saved,
                                    const std::map<std::string, EnvRef>& envs) {
  const auto json = unpack(saved);
  const auto env = envs.find(json.at("env_id"));
  return {json.at("id"),
          json.at("job_id"),
          json.at("type"),
          json.at("language"),
          env == envs.end() ? nullptr : env->second,
          nullptr,
          json.at("has_launcher")};
}

bool Worker::resume(const std::string& saved, Store& store) {
  const auto json = unpack(saved);
  const std::lock_guard hooks_lock(hooks_mutex_);
  steps_begun_ = steps_.size();
  created_ = Status();
  is_resumable_ = json.at("whole");
  inputs_.pid = json.at("pid");
  if (!json.at("scope").is_null()) {
    auto scope = load_scope(json.at("scope"), context_.plugins, store);
    if (scope.ok()) {
      scope->leases.insert(scope->leases.begin(), scope_.leases.begin(), scope_.leases.end());
      scope_ = std::move(*scope);
    } else {
      log(Level::kError, "worker " + inputs_.worker_id + ": " + scope.status().message());
      json.at("scope").at("facts").get_to(scope_.facts);
    }
  }
  const std::lock_guard lock(info_mutex_);
  info_.pid = inputs_.pid;
  info_.warm = json.at("warm");
  info_.facts = scope_.facts;
  return is_resumable_;
}

Result<WorkerLaunch> Worker::create() {
  const std::lock_guard hooks_lock(hooks_mutex_);
  if (!created_) {
    created_ = run_create();
    is_resumable_ = created_->ok() && !has_launcher_;
    if (is_resumable_ && !removed_) save_to_supervisor();
  }
  RAYENV_TRY(*created_);
  if (removed_) return error("the worker has been deleted");
  WorkerLaunch launch{scope_.edits, !steps_.empty(), has_hook(Hook::kUpdateForWorker)};
  for (const auto& [plugin, flags] : scope_.follows) launch.follows |= flags;
  if (!info().env_id.empty()) {
    const auto& base = inputs_.base_env;
    RAYENV_TRY(add_bash_if_needed(launch.edits, base ? *base : node_environ(),
                                  inputs_.language == "python"));
  }
  return launch;
}

Status Worker::run_create() {
  if (removed_ || steps_.empty()) return {};
  save_record(steps_);
  save_to_supervisor();
  for (const auto& step : steps_) {
    ++steps_begun_;
    RAYENV_TRY(call(step, Hook::kCreateForWorker));
  }
  RAYENV_TRY(run_stage(Hook::kWrapWorker));
  return run_stage(Hook::kEnclose);
}

Status Worker::attach(pid_t pid, bool warm) {
  const std::lock_guard hooks_lock(hooks_mutex_);
  RAYENV_TRY(check_ready());
  inputs_.pid = pid;
  if (std::exchange(is_resumable_, false)) save_to_supervisor();
  RAYENV_TRY(run_stage(Hook::kAttachWorker));
  {
    const std::lock_guard lock(info_mutex_);
    info_.pid = pid;
    info_.warm = warm;
  }
  is_resumable_ = true;
  save_to_supervisor();
  return {};
}

Result<bool> Worker::update(const WorkerReport& report) {
  const std::lock_guard hooks_lock(hooks_mutex_);
  if (!report.job_id.empty() && report.job_id != inputs_.job_id && !removed_) {
    inputs_.job_id = report.job_id;
    save_to_supervisor();
    const std::lock_guard lock(info_mutex_);
    info_.job_id = report.job_id;
  }
  auto status = check_ready();
  const auto needed = follows_needed(std::exchange(reported_, {}), report);
  inputs_.grant = report.grant;
  inputs_.activity = report.activity;
  for (const auto& step : steps_) {
    if (status.ok() && (needed == 0 || (needed & scope_.follows[step.plugin->name()]) != 0)) {
      status = call(step, Hook::kUpdateForWorker);
    }
  }
  inputs_.grant.clear();
  inputs_.activity = {};
  if (!status.ok() && !removed_) note("worker", status.message());
  RAYENV_TRY(status);
  reported_ = report;
  return scope_.retire;
}

void Worker::inspect() {
  for (const auto& step : steps_) {
    if (step.plugin->has(Hook::kInspectWorker)) inspect(step);
  }
}

void Worker::inspect(const PluginSpec& step) {
  const auto& plugin = *step.plugin;
  auto inspection = inspections_.reserve(plugin.name(), kInspectTimeout);
  if (!inspection) return;
  std::unique_lock hooks_lock(hooks_mutex_, std::chrono::system_clock::now() + kInspectTimeout);
  if (!hooks_lock || info().pid == 0 || !check_ready().ok()) return;
  auto inputs = inputs_for(step, inspection->begin_hook());
  inputs.log = std::make_shared<JobLog>(inputs.env_id);
  inputs.notify = [&](const std::string& notice) { context_.notifier(inputs.job_id, notice); };
  auto scope = scope_;
  // An inspection that never returns must not keep entries and projects from eviction.
  scope.leases.clear();
  scope.projects.clear();
  const auto facts_before = scope.facts;
  hooks_lock.unlock();

  const auto status = plugin.call(Hook::kInspectWorker, inputs, scope);
  inspection->end_hook();

  hooks_lock.lock();
  take_inspected_facts(plugin, facts_before, scope);
  if (removed_ || status.code() == RAYENV_CANCELLED) return;
  if (std::exchange(inspect_errors_[&plugin], status.message()) != status.message() &&
      !status.ok()) {
    log(Level::kWarning, "inspecting worker " + inputs_.worker_id + ": " + status.message());
  }
}

// Other hooks may have run meanwhile, so this takes only the facts that the inspection changed.
void Worker::take_inspected_facts(const Plugin& plugin, const Facts& before, Scope& after) {
  take_oom_kill(after);
  for (const auto& [name, value] : after.facts) {
    if (const auto old = before.find(name); old != before.end() && old->second == value) continue;
    const auto& owner = scope_.fact_owners.try_emplace(name, plugin.name()).first->second;
    if (owner == plugin.name()) scope_.facts[name] = value;
  }
  const std::lock_guard lock(info_mutex_);
  info_.facts = scope_.facts;
}

void Worker::sample() {
  const std::lock_guard lock(info_mutex_);
  if (info_.pid == 0) return;
  const auto fact = info_.facts.find(RAYENV_FACT_USAGE);
  info_.usage.sample(info_.pid, fact == info_.facts.end() ? "" : fact->second);
}

void Worker::note_start(StartNote note) {
  const std::lock_guard lock(info_mutex_);
  info_.start = std::move(note);
}

void Worker::note(const std::string& kind, const std::string& text) const {
  note_incident({kind, text, inputs_.env_id, inputs_.worker_id, inputs_.job_id, info().usage});
}

void Worker::take_oom_kill(Scope& scope) const {
  const auto fact = scope.facts.extract(RAYENV_FACT_OOM_KILL);
  if (!fact) return;
  scope.fact_owners.erase(RAYENV_FACT_OOM_KILL);
  metrics::count_oom_kill();
  note("oom", scope.redact(fact.mapped()));
}

Status Worker::check_ready() const {
  if (removed_) return error("the worker has been deleted");
  if (steps_begun_ < steps_.size() || !overdue_.empty()) return error("the worker is not ready");
  return {};
}

Status Worker::run_stage(Hook hook) {
  RAYENV_TRY(check_ready());
  for (const auto& step : steps_) RAYENV_TRY(call(step, hook));
  return {};
}

Status Worker::remove(Strings* notices) {
  const std::lock_guard hooks_lock(hooks_mutex_);
  if (std::exchange(removed_, true)) return {};
  Status outcome;
  std::vector<PluginSpec> left;
  for (size_t i = steps_begun_; i-- > 0;) {
    const bool overdue = overdue_.contains(steps_[i].plugin);
    const auto status = overdue ? Status() : call(steps_[i], Hook::kDeleteForWorker);
    if (overdue || !status.ok()) left.insert(left.begin(), steps_[i]);
    if (status.ok()) continue;
    log(Level::kError, "deleting worker " + inputs_.worker_id + ": " + status.message());
    note("worker", "cannot clean up after the worker: " + status.message());
    outcome = status;
  }
  if (!left.empty()) {
    save_record(left);
  } else if (!steps_.empty()) {
    context_.records.erase(inputs_.worker_id);
  }
  context_.supervisor.drop(kSavedWorkers + inputs_.worker_id);
  if (notices != nullptr) *notices = notices_;
  scope_.leases.clear();
  scope_.projects.clear();
  env_ = nullptr;
  return outcome;
}

CallInputs Worker::inputs_for(const PluginSpec& step, std::stop_token stop) const {
  auto inputs = inputs_;
  inputs.spec = step.spec;
  inputs.stop = std::move(stop);
  return inputs;
}

Status Worker::call(const PluginSpec& step, Hook hook) {
  if (!step.plugin->has(hook)) return {};
  inspections_.wait_or_cancel(step.plugin->name());
  const auto job_log = std::make_shared<JobLog>(inputs_.env_id);
  RAYENV_TRY(job_log->add_job(inputs_.job_id));
  const std::stop_source stop;
  const auto pending = std::make_shared<Pending>();
  pending->scope = scope_;
  pending->env = env_;
  pending->inputs = inputs_for(step, stop.get_token());
  pending->inputs.log = job_log;
  pending->inputs.notify = [&notifier = context_.notifier,
                            &call = *pending](const std::string& notice) {
    call.notices.push_back(notice);
    notifier(call.inputs.job_id, notice);
  };

  context_.tasks.post([pending, hook, plugin = step.plugin] {
    auto status = plugin->call(hook, pending->inputs, pending->scope);
    std::unique_lock lock(pending->mutex);
    pending->outcome = std::move(status);
    pending->finished.notify_one();
    if (!pending->abandoned || hook == Hook::kDeleteForWorker) return;
    lock.unlock();
    // The worker continued without this plugin. The worker's record is kept, so a later agent
    // replays this delete if it fails.
    pending->inputs.stop = {};
    (void)plugin->call(Hook::kDeleteForWorker, pending->inputs, pending->scope);
  });

  std::unique_lock lock(pending->mutex);
  const auto done = [&] { return pending->outcome.has_value(); };
  const bool in_time = pending->finished.wait_for(lock, context_.hook_timeout, done);
  if (!in_time) {
    stop.request_stop();
    pending->abandoned = !pending->finished.wait_for(lock, std::chrono::seconds(2), done);
  }
  if (pending->abandoned) {
    overdue_.insert(step.plugin);
  } else {
    take_oom_kill(pending->scope);
    const bool new_facts = pending->scope.facts != scope_.facts;
    scope_ = std::move(pending->scope);
    if (hook == Hook::kDeleteForWorker) append(notices_, pending->notices);
    if (new_facts) {
      save_record(steps_);
      save_to_supervisor();
      const std::lock_guard info_lock(info_mutex_);
      info_.facts = scope_.facts;
    }
  }
  if (in_time) return pending->outcome.value_or(Status());
  return error(step.plugin->name() + ": " + hook_name(hook) + " timed out after " +
               std::to_string(context_.hook_timeout.count()) + " s")
      .hint("the limit is worker_hook_timeout_seconds in the node's configuration");
}

void Worker::save_record(const std::vector<PluginSpec>& steps) const {
  WorkerRecord record{inputs_, {}, scope_.facts};
  for (const auto& step : steps) record.steps.emplace_back(step.plugin->name(), step.spec);
  context_.records.save(record);
}

WorkerInfo Worker::info() const {
  const std::lock_guard lock(info_mutex_);
  return info_;
}

bool Worker::has_hook(Hook hook) const {
  return std::ranges::any_of(steps_, [&](const auto& step) { return step.plugin->has(hook); });
}

}  // namespace rayenv::agent
