#include "agent/warm/preloads.h"

namespace rayenv::agent {
namespace {

// A worker's imports come in a row, so a new template starts only after this long with no news.
constexpr auto kQuietTime = std::chrono::seconds(1);
constexpr size_t kMostRemembered = 256;

ForkSpec with_optional(ForkSpec fork_spec, PreloadPlan plan) {
  plan.required = std::move(fork_spec.preloads.required);
  fork_spec.preloads = std::move(plan);
  return fork_spec;
}

bool is_part_of(const PreloadPlan& plan, const PreloadPlan& whole) {
  const auto is_wanted = [&](const auto& module) { return contains(whole.optional, module); };
  return std::ranges::all_of(plan.optional, is_wanted);
}

}  // namespace

Result<Fork> Preloads::take(ForkSpec& fork_spec, const EnvRef& env,
                            const UniqueFd& launcher_pidfd) {
  const auto warm = env ? env->warm : WarmStartSpec();
  const auto setting =
      warm.follows_node ? templates_.settings().preload : PreloadSetting{{}, warm.is_auto};
  fork_spec.env_key = env_key_of(env ? env->spec.text : "{}");
  fork_spec.preloads = required_preloads(fork_spec, warm.preload);
  if (!setting.is_auto && setting.modules.empty())
    return templates_.take(fork_spec, launcher_pidfd);
  {
    const std::lock_guard lock(mutex_);
    if (learners_.size() >= kMostRemembered && !learners_.contains(fork_spec.env_key)) {
      std::erase_if(learners_, [](const auto& each) { return !each.second.is_loading; });
    }
    auto& learner = learners_[fork_spec.env_key];
    learner.latest = fork_spec;
    learner.is_auto = setting.is_auto;
    learner.listed = setting.modules;
  }
  // Under the node's `auto`, an unrelated job may have made the imports that are being loaded.
  return take_with_optional(fork_spec, warm.is_auto || !setting.is_auto, launcher_pidfd);
}

PreloadPlan Preloads::required_preloads(const ForkSpec& fork_spec, const Strings& listed) {
  const std::lock_guard lock(mutex_);
  PreloadPlan plan{listed};
  const auto stale = stale_.find({fork_spec.env_key, fork_spec.job_id});
  if (stale == stale_.end()) return plan;
  const auto is_stale = [&](const std::string& module) { return contains(stale->second, module); };
  // A later preload may import the stale preload, so the list ends there.
  plan.required.erase(std::ranges::find_if(plan.required, is_stale), plan.required.end());
  return plan;
}

Result<Fork> Preloads::take_with_optional(const ForkSpec& fork_spec, bool may_wait,
                                          const UniqueFd& launcher_pidfd) {
  const auto& key = fork_spec.env_key;
  auto learner = learner_of(key);
  learner.latest = fork_spec;
  const auto wanted = wanted_spec(learner);
  tell_what_is_missing(wanted, learner, may_wait);
  const auto earlier = with_optional(fork_spec, learner.loaded);
  const bool has_earlier =
      is_part_of(earlier.preloads, wanted.preloads) && templates_.is_ready(earlier);
  const bool is_ready = templates_.is_ready(wanted);
  const bool is_worth_waiting =
      may_wait && !learner.has_failed && !(has_earlier && has_most_of(earlier.preloads, wanted));
  if (learner.can_load(wanted.preloads) && (is_ready || is_worth_waiting)) {
    const bool joins =
        !is_ready && learner.begun != learner.loaded && has_most_of(learner.begun, wanted);
    const auto chosen = joins ? with_optional(fork_spec, learner.begun) : wanted;
    on_begun(chosen);
    auto fork = templates_.take(chosen, launcher_pidfd);
    if (fork.ok()) on_loaded(chosen);
    if (fork.ok() || fork.status().code() == RAYENV_CANCELLED) return fork;
    on_failed(chosen, fork.status());
  }
  if (learner.can_load(wanted.preloads)) load_in_background(key, /*has_news=*/false);
  return templates_.take(has_earlier ? earlier : fork_spec, launcher_pidfd);
}

// Returns whether `plan` is a part of the wanted preloads that saves at least half as much time.
bool Preloads::has_most_of(const PreloadPlan& plan, const ForkSpec& wanted) {
  return !plan.optional.empty() && is_part_of(plan, wanted.preloads) &&
         2 * history_.seconds_of(wanted.env_key, plan.optional) >=
             history_.seconds_of(wanted.env_key, wanted.preloads.optional);
}

void Preloads::tell_what_is_missing(const ForkSpec& wanted, const Learner& learner,
                                    bool was_asked_for) {
  if (!was_asked_for) return;
  for (const auto& [module, cause] : history_.left_out(wanted.env_key)) {
    // Users can do nothing about the modules of Ray's own actors.
    if (learner.is_auto && is_within(module, "ray")) continue;
    notices_.tell(wanted.job_id, module, error(module + " is not preloaded: " + cause));
  }
  if (wanted.preloads.optional.empty() || learner.can_load(wanted.preloads)) return;
  const auto packages = packages_of(wanted.preloads.optional);
  notices_.tell(wanted.job_id, packages,
                error(packages + " is not preloaded: " + learner.why_unusable));
}

void Preloads::on_begun(const ForkSpec& wanted) {
  const std::lock_guard lock(mutex_);
  learners_[wanted.env_key].begun = wanted.preloads;
}

Preloads::Learner Preloads::learner_of(const std::string& env_key) {
  const std::lock_guard lock(mutex_);
  const auto found = learners_.find(env_key);
  return found == learners_.end() ? Learner() : found->second;
}

ForkSpec Preloads::wanted_spec(const Learner& learner) {
  const auto& latest = learner.latest;
  return with_optional(latest,
                       history_.optional_preloads(latest.env_key, learner.listed, learner.is_auto));
}

void Preloads::on_loaded(const ForkSpec& wanted) {
  std::unique_lock lock(mutex_);
  auto& learner = learners_[wanted.env_key];
  learner.has_failed = false;
  const auto& known = learner.loaded;
  // A template with more preloads may have finished first.
  if (known.optional.size() > wanted.preloads.optional.size() &&
      !wanted.preloads.optional.empty() && is_part_of(wanted.preloads, known))
    return;
  const auto earlier = std::exchange(learner.loaded, wanted.preloads);
  const auto is_in_use = [&](const auto& each) { return each.second.loaded == earlier; };
  if (earlier.optional.empty() || std::ranges::any_of(learners_, is_in_use)) return;
  lock.unlock();
  templates_.discard(with_optional(wanted, earlier), "another template has the newer preloads");
}

// Returns whether another try would have other preloads.
bool Preloads::on_failed(const ForkSpec& wanted, const Status& cause) {
  const auto blamed = templates_.blame(wanted);
  const bool is_optional = blamed && contains(wanted.preloads.optional, *blamed);
  if (blamed && !blamed->empty() && !is_optional) return false;  // See on_plain_start().
  if (is_optional) history_.leave_out(wanted.env_key, *blamed, cause.message());
  const auto subject = is_optional ? *blamed : packages_of(wanted.preloads.optional);
  if (!is_optional || !is_within(subject, "ray")) {
    notices_.tell(wanted.job_id, subject, error(subject + " is not preloaded: " + cause.message()));
  }
  const std::lock_guard lock(mutex_);
  auto& learner = learners_[wanted.env_key];
  learner.has_failed = true;
  learner.begun = {};
  if (blamed && !is_optional) {
    learner.unusable = wanted.preloads;
    learner.why_unusable = cause.message();
    learner.unusable_until = Clock::now() + templates_.settings().idle_time;
  }
  return is_optional;
}

void Preloads::load_in_background(const std::string& env_key, bool has_news) {
  const std::lock_guard lock(mutex_);
  const auto found = learners_.find(env_key);
  if (found == learners_.end()) return;
  if (has_news) found->second.changed_at = Clock::now();
  if (!std::exchange(found->second.is_loading, true)) {
    tasks_.post([this, env_key] { keep_loading(env_key); });
  }
}

void Preloads::keep_loading(const std::string& env_key) {
  while (sleep_for(std::chrono::milliseconds(100), stop_.get_token())) {
    const auto learner = learner_of(env_key);
    if (Clock::now() < learner.changed_at + kQuietTime) continue;
    const auto wanted = wanted_spec(learner);
    if (wanted.preloads.optional.empty()) {
      on_loaded(wanted);  // This ends a template whose preloads are all left out now.
    } else if (learner.can_load(wanted.preloads)) {
      on_begun(wanted);
      const auto status = templates_.load(wanted);
      if (status.ok()) on_loaded(wanted);
      if (!status.ok() && on_failed(wanted, status)) continue;
    }
    const std::lock_guard lock(mutex_);
    auto& now = learners_[env_key];
    now.is_loading = now.changed_at != learner.changed_at;
    if (!now.is_loading) return;
  }
}

void Preloads::on_slow_import(const SlowImport& import) {
  if (history_.add(import) && learner_of(import.env_key).is_auto) {
    load_in_background(import.env_key, /*has_news=*/true);
  }
}

void Preloads::on_stale_preload(const StalePreload& stale) {
  const bool is_hidden = stale.variable.empty();
  const auto cause = is_hidden ? "a worker's sys.path has its own " + stale.hidden_package
                               : "a worker changed " + stale.variable + " and then imported " +
                                     stale.module + ", which reads that variable as it is imported";
  {
    const std::lock_guard lock(mutex_);
    if (stale_.size() >= kMostRemembered) stale_.erase(stale_.begin());
    auto& modules = stale_[{stale.env_key, stale.job_id}];
    if (!contains(modules, stale.module)) modules.push_back(stale.module);
  }
  if (history_.leave_out(stale.env_key, stale.module, to_utf8(cause))) {
    load_in_background(stale.env_key, /*has_news=*/true);
  }
  const auto notice =
      error(cause + ". " + stale.module + " was preloaded, so that worker may have " +
            "another result than a plain worker. Later workers import the module themselves");
  notices_.tell(
      stale.job_id, stale.module,
      is_hidden ? notice : notice.hint("set " + stale.variable + " in the runtime_env's env_vars"));
}

void Preloads::on_plain_start(const std::string& job_id, const EnvRef& env,
                              const std::string& cause) {
  if (!env || !env->warm.enabled || (env->warm.preload.empty() && !env->warm.is_auto)) return;
  const auto subject = env->warm.preload.empty() ? "automatically" : join(env->warm.preload, ", ");
  const auto mentions = [&](const char* text) { return cause.find(text) != std::string::npos; };
  auto notice =
      error("the workers that preload " + subject + " start plainly, and so more slowly: " + cause);
  if (mentions("ModuleNotFoundError")) {
    notice = notice.hint(
        "a preload must be installed, or in the env's working_dir, py_modules or PYTHONPATH");
  } else if (mentions("importing ")) {
    notice = notice.hint(
        "preload only the libraries that this module imports, and not the module itself");
  }
  notices_.tell(job_id, subject + cause, notice);
}

}  // namespace rayenv::agent
