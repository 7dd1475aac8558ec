// Chooses the preloads for each worker, from its env, the node's setting and the import history.
#pragma once

#include "agent/warm/import_history.h"
#include "agent/warm/templates.h"

namespace rayenv::agent {

class Preloads {
 public:
  Preloads(Templates& templates, ImportHistory& history, PreloadNotices& notices, Tasks& tasks)
      : templates_(templates), history_(history), notices_(notices), tasks_(tasks) {}

  // Returns a fork that has the worker's preloads, or as many of the optional preloads as possible.
  // It fills in `fork_spec.env_key`. `env` may be null.
  Result<Fork> take(ForkSpec& fork_spec, const EnvRef& env, const UniqueFd& launcher_pidfd);
  // Tells the driver, if its env has asked for preloads.
  void on_plain_start(const std::string& job_id, const EnvRef& env, const std::string& cause);

  void on_slow_import(const SlowImport& import);
  void on_stale_preload(const StalePreload& stale);
  void stop() { stop_.request_stop(); }

 private:
  // The state of an env key whose preloads are optional.
  struct Learner {
    bool can_load(const PreloadPlan& plan) const {
      return !plan.optional.empty() && (plan != unusable || Clock::now() > unusable_until);
    }

    ForkSpec latest;  // The latest worker, with only its required preloads.
    bool is_auto = false;
    Strings listed;
    PreloadPlan loaded;  // The latest plan that a template has loaded.
    PreloadPlan begun;   // The latest plan that a template has begun to load.
    // A template has failed since `loaded`. Workers do not wait for the next try, which may fail
    // too.
    bool has_failed = false;
    PreloadPlan unusable;  // A plan that has failed, with no single module to blame.
    std::string why_unusable;
    Clock::time_point unusable_until;
    Clock::time_point changed_at;
    bool is_loading = false;
  };

  Result<Fork> take_with_optional(const ForkSpec& fork_spec, bool may_wait,
                                  const UniqueFd& launcher_pidfd);
  ForkSpec wanted_spec(const Learner& learner);
  bool has_most_of(const PreloadPlan& plan, const ForkSpec& wanted);
  void tell_what_is_missing(const ForkSpec& wanted, const Learner& learner, bool was_asked_for);
  void on_begun(const ForkSpec& wanted);
  void on_loaded(const ForkSpec& wanted);
  bool on_failed(const ForkSpec& wanted, const Status& cause);
  void load_in_background(const std::string& env_key, bool has_news);
  void keep_loading(const std::string& env_key);
  Learner learner_of(const std::string& env_key);
  PreloadPlan required_preloads(const ForkSpec& fork_spec, const Strings& listed);

  Templates& templates_;
  ImportHistory& history_;
  PreloadNotices& notices_;
  Tasks& tasks_;
  std::stop_source stop_;

  std::mutex mutex_;                         // Guards the two below.
  std::map<std::string, Learner> learners_;  // By env key.
  // The required preloads that are left out, by env key and job id. The next job may be fixed.
  std::map<std::pair<std::string, std::string>, Strings> stale_;
};

}  // namespace rayenv::agent
