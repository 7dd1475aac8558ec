// Chooses the template that serves each worker, and decides when a template ends.
#pragma once

#include "agent/base/watcher.h"
#include "agent/launch/messages.h"
#include "agent/warm/fork.h"
#include "agent/warm/template_process.h"

namespace rayenv::agent {

// A template holds no reference to an env, and one with no preloads outlives its first job.
class Templates {
 public:
  Templates(WarmSettings settings, TemplateSetup setup, Tasks& tasks, Watcher& watcher,
            Notifier notifier);

  bool enabled() const { return settings_.enabled; }
  std::chrono::milliseconds timeout() const { return settings_.timeout; }

  // Returns a fork, and first starts a template if none fits. After an error, use a plain start.
  Result<Fork> take(const ForkSpec& fork_spec, const UniqueFd& launcher_pidfd);
  // Records the result of Fork::become().
  void record_outcome(const Fork& fork, const Status& outcome);

  // These two take over the connection to the launch socket on which the message arrived.
  void on_loaded(const TemplateLoaded& message, UniqueFd connection);
  void on_fork(const ForkCreated& message, UniqueFd connection);

  void stop();

 private:
  struct Template;
  using TemplatePtr = std::shared_ptr<Template>;

  void on_exit(const TemplatePtr& ended);
  void keep_sweeping();

  // These need mutex_.
  TemplatePtr find_by_id(const std::string& id) const;
  TemplatePtr find_fitting(const ForkSpec& fork_spec) const;
  Result<TemplatePtr> start(const ForkSpec& fork_spec);
  Status await_change(std::unique_lock<std::mutex>& lock, Template& tmpl,
                      Clock::time_point deadline, const UniqueFd& launcher_pidfd);
  bool make_room();
  void count_failure(Template& tmpl, const std::string& cause);
  void retire(Template& tmpl, const std::string& reason);
  void mark_unfit(Template& tmpl, const std::string& cause);
  void report_plain_starts(const Template& tmpl, const std::string& cause) const;
  void sweep();

  const WarmSettings settings_;
  const TemplateSetup setup_;
  Tasks& tasks_;
  Watcher& watcher_;
  const Notifier notifier_;
  std::stop_source stop_;

  std::mutex mutex_;  // Guards all below, and the templates.
  std::condition_variable changed_;
  std::vector<TemplatePtr> templates_;
  uint64_t last_id_ = 0;
  bool sweeping_ = false;
};

}  // namespace rayenv::agent
