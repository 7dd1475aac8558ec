// One setup of an env on this node, from the first request for it until nothing holds it.
#pragma once

#include <set>

#include "agent/env/env.h"
#include "agent/observe/trace.h"

namespace rayenv::agent {

// What status reports show of a setup.
struct EnvInfo {
  EnvSpec spec;
  std::string state;  // "building", "ready" or "failed".
  int references = 0;
  std::chrono::milliseconds setup_time = {};
  std::string error = {};
  Facts facts = {};
  std::set<std::string> job_ids = {};
  std::vector<fs::path> stored = {};  // The store entries that the setup holds.
  std::shared_ptr<const SetupTrace> trace = {};
  bool starts_job = false;
};

// EnvManager's mutex guards every member but `env`. Only the building thread uses `env` until
// `outcome` is set, and `env` does not change after that.
struct EnvSetup {
  // Serializes the setup for the next host. An unfinished setup loads with no outcome.
  std::string save() const;
  static Result<std::shared_ptr<EnvSetup>> load(const std::string& saved, const PluginSet& plugins,
                                                Store& store);

  EnvInfo describe(std::string state) const;
  std::chrono::milliseconds age() const;
  bool is_ready() const { return outcome && outcome->ok(); }
  // True if the setup has an install or a project. The files behind the env's text may change, so
  // every other job needs a setup of its own.
  bool serves_one_job() const;

  Env env;
  std::optional<Status> outcome;  // Set when the hooks have ended.
  size_t holders = 0;             // Waiting requests, workers, and EnvReferences.
  std::set<std::string> jobs;     // The jobs that have asked for this setup.
  bool starts_job = false;        // The setup is for one process, which starts a job's driver.
  bool has_timed_out = false;
  std::stop_source stop;
  std::shared_ptr<JobLog> log;  // Null once the hooks have ended.
  const std::shared_ptr<SetupTrace> trace = std::make_shared<SetupTrace>();
  Strings notices;        // For the driver of each job in `jobs`.
  Strings known_notices;  // Notices that the job already got from the setup it first waited for.
  Clock::time_point start = Clock::now();
  Clock::time_point last_release = start;
  std::optional<Clock::time_point> last_progress_report;
  std::chrono::milliseconds setup_time = {};
};

}  // namespace rayenv::agent
