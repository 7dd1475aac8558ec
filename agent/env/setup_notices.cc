#include "agent/env/setup_notices.h"

#include <rayenv/quantity.hpp>

namespace rayenv::agent {

constexpr auto kFirstProgress = std::chrono::seconds(5);
constexpr auto kLongestProgressInterval = std::chrono::seconds(60);

std::string current_step_of(const EnvSetup& setup) {
  const auto plugin = setup.trace->current();
  return plugin.empty() ? "waiting for an earlier setup of the same env to be undone"
                        : "in the plugin " + plugin;
}

void SetupNotices::add(EnvSetup& setup, const std::string& notice) const {
  setup.notices.push_back(notice);
  for (const auto& job : setup.jobs) tell(setup, job, notice);
}

void SetupNotices::repeat_for(const EnvSetup& setup, const std::string& job_id) const {
  for (const auto& notice : setup.notices) tell(setup, job_id, notice);
}

void SetupNotices::tell(const EnvSetup& setup, const std::string& job_id,
                        const std::string& notice) const {
  if (!contains(setup.known_notices, notice)) notifier_(job_id, notice);
}

Clock::time_point SetupNotices::next_progress_time(const EnvSetup& setup) {
  const auto& last = setup.last_progress_report;
  if (!last) return setup.start + kFirstProgress;
  return *last + std::min<Clock::duration>(2 * (*last - setup.start), kLongestProgressInterval);
}

void SetupNotices::report_progress_if_due(EnvSetup& setup) const {
  if (Clock::now() < next_progress_time(setup)) return;
  setup.last_progress_report = Clock::now();
  const auto id = short_id(setup.env.spec.id);
  const auto output = setup.trace->output();
  const auto prefix = setup.trace->current() + ": ";
  const auto latest = !output.empty() && output.back().starts_with(prefix)
                          ? ": " + output.back().substr(prefix.size())
                          : "";
  const auto text = "after " + format_number(in_seconds(setup.age()), 0) + " s, env " + id +
                    " on " + node_address_ + " is " + current_step_of(setup) + latest +
                    " (`rayenv logs " + id + "` on that node follows the setup)";
  for (const auto& job : setup.jobs) notifier_(job, text);
}

void SetupNotices::report_ready(const EnvSetup& setup) const {
  if (!setup.last_progress_report) return;
  const auto text = "env " + short_id(setup.env.spec.id) + " on " + node_address_ +
                    " is ready after " + format_number(in_seconds(setup.setup_time), 0) + " s";
  for (const auto& job : setup.jobs) notifier_(job, text);
}

}  // namespace rayenv::agent
