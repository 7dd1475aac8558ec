// The agent's record of one template. The mutex of Templates guards every member.
#pragma once

#include <deque>
#include <future>

#include "agent/warm/env_dependencies.h"
#include "agent/warm/fork.h"
#include "agent/warm/template_process.h"

namespace rayenv::agent {

struct TemplateInfo {
  std::string id;
  pid_t pid = 0;
  std::string state;  // "loading", "ready" or "unfit".
  Strings preloads;
  uint64_t size_bytes = 0;
  uint64_t forks = 0;
  Strings job_ids;
  std::string note;
};

struct Template {
  // An unfit template must not be forked. It stays listed for the idle time, so that its workers do
  // not each start a new template.
  enum class State { kLoading, kReady, kUnfit, kRetired };

  // A check of the template's sources that began after the raylet's latest request for an env.
  struct EarlyCheck {
    uint64_t request = 0;
    std::shared_future<std::optional<std::string>> changed_path;
  };

  bool is_live() const { return state == State::kLoading || state == State::kReady; }
  bool fits(const ForkSpec& other) const;
  // Requests forks until `count` spare forks exist or have been requested.
  void order_spares(size_t count);
  // Updates `size_bytes`.
  void measure();
  TemplateInfo info() const;

  uint64_t number = 0;  // Counts this host's templates.
  std::string id;
  ForkSpec fork_spec;
  TemplateProcess process;
  uint64_t watch = 0;
  State state = State::kLoading;
  EnvDependencies reads;  // The variables that the template read. A guess while it loads.
  ModuleNames names;      // See ForkWaiting. Empty until the first fork is ready.
  Strings preloaded;
  std::string note;    // Why the template is unfit or has ended, or cannot serve other jobs.
  std::string blamed;  // The preload that has made the template unfit, if known.
  // The jobs that have asked for the template, less those that are known to have ended. The id ""
  // stands for the workers that the raylet starts before any job.
  std::set<std::string> jobs;
  std::deque<Fork> spares;
  EarlyCheck early_check;
  uint64_t size_bytes = 0;   // With the spare forks.
  uint64_t spare_bytes = 0;  // The size of one spare fork, or 0 until a spare has been measured.
  uint64_t forks = 0;
  size_t ordered = 0;
  size_t waiting = 0;  // The number of workers waiting for a fork.
  int failures = 0;    // Consecutive failed forks.
  Clock::time_point began = Clock::now();
  Clock::time_point last_used = Clock::now();

 private:
  bool can_move_to_projects_of(const ForkSpec& other) const;
};

}  // namespace rayenv::agent
