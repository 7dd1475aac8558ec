// Tells the drivers that wait for a setup about its notices and its progress.
#pragma once

#include "agent/env/setup.h"

namespace rayenv::agent {

// Makes a job's driver print a message. Must not block.
using Notifier = std::function<void(const std::string& job_id, const std::string& message)>;

// The caller holds the mutex that guards the setup.
class SetupNotices {
 public:
  SetupNotices(Notifier notifier, std::string node_address)
      : notifier_(std::move(notifier)), node_address_(std::move(node_address)) {}

  // Sends the notice to the setup's current jobs, and records it for jobs that ask later.
  void add(EnvSetup& setup, const std::string& notice) const;
  void repeat_for(const EnvSetup& setup, const std::string& job_id) const;

  // Progress is first reported after 5 s, and then less and less often, down to once a minute.
  static Clock::time_point next_progress_time(const EnvSetup& setup);
  void report_progress_if_due(EnvSetup& setup) const;
  // Does nothing unless the drivers have had a progress report.
  void report_ready(const EnvSetup& setup) const;

 private:
  void tell(const EnvSetup& setup, const std::string& job_id, const std::string& notice) const;

  const Notifier notifier_;
  const std::string node_address_;
};

// Returns what an unfinished setup is doing, such as "in the plugin pip".
std::string current_step_of(const EnvSetup& setup);

}  // namespace rayenv::agent
