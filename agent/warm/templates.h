// The node's templates: which one serves a worker, and when one ends.
#pragma once

#include "agent/base/watcher.h"
#include "agent/launch/messages.h"
#include "agent/warm/fork.h"
#include "agent/warm/template_process.h"

namespace rayenv::agent {

// A template holds no reference to an env, and serves one job, as Ray reads the job's id at import.
class Templates {
 public:
  Templates(WarmSettings settings, TemplateSetup setup, Tasks& tasks, Watcher& watcher,
            Notifier notifier);

  bool enabled() const { return settings_.enabled; }
  std::chrono::milliseconds timeout() const { return settings_.timeout; }

  // Starts a template if none fits, and waits for it. After an error, start the worker plainly.
  Result<Fork> take(const ForkSpec& fork_spec, const UniqueFd& launcher_pidfd);
  // Says how Fork::become went.
  void settle(const Fork& fork, const Status& outcome);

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
  TemplatePtr with_id(const std::string& id) const;
  TemplatePtr fitting(const ForkSpec& fork_spec) const;
  Result<TemplatePtr> start(const ForkSpec& fork_spec);
  Status await_change(std::unique_lock<std::mutex>& lock, Template& source,
                      Clock::time_point deadline, const UniqueFd& launcher_pidfd);
  bool make_room();
  void count_failure(Template& source, const std::string& cause);
  void retire(Template& source, const std::string& reason);
  void give_up(Template& source, const std::string& cause);
  void tell(const Template& source, const std::string& cause) const;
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
