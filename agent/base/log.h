// The agent's log and the jobs' setup logs.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <set>

namespace spdlog::sinks {
class sink;
}

#include "agent/base/ids.h"

namespace rayenv::agent {

enum class Level : uint32_t { kDebug, kInfo, kWarning, kError };

struct LogSettings {
  fs::path folder;
  std::string filename;  // The name of the agent's log. If empty, all logs go to stderr.
  size_t rotate_bytes = 0;
  size_t backup_count = 0;
  Level level = Level::kInfo;  // Setup logs keep their info lines at any level.
};

// Call once, before any thread starts. Until then warnings and errors go to stderr.
Status start_logging(LogSettings settings);

// Writes to the agent's log.
void log(Level level, std::string_view message);

// A setup log is named with this prefix, the job id and ".log". Each message in a setup log starts
// with "TIME\tLEVEL [ENV] rayenv --".
inline constexpr std::string_view kSetupLogPrefix = "runtime_env_setup-";

// Writes to the setup logs of the jobs that were added, or to the agent's log if there are none.
// A file is open only while some JobLog uses it.
class JobLog {
 public:
  using Listener = std::function<void(Level, std::string_view)>;

  // Each message is tagged with the env's id, for `rayenv logs`.
  explicit JobLog(const std::string& env_id = "");

  // `extra_files` are relative to the log folder, as in Ray's config.log_files. The job's own file
  // is opened by the first write, since most requests write nothing.
  Status add_job(const std::string& job_id, const Strings& extra_files = {});
  // Adds the files of `other` to this log. Unlike add_job and write, does no file I/O.
  void include(const JobLog& other);
  // Sends each message to `listener` instead of the files. Any thread may call the listener.
  void divert(Listener listener);
  // Sends each message to `listener` in addition to the files.
  void copy_to(Listener listener);
  void write(Level level, std::string_view message) const;

 private:
  using Sinks = std::vector<std::shared_ptr<spdlog::sinks::sink>>;

  void add(const Sinks& sinks) const;
  Sinks open_all() const;

  mutable std::mutex mutex_;  // Guards sinks_ and unopened_.
  mutable Sinks sinks_;
  mutable std::set<std::string> unopened_;
  const std::string name_;
  Listener listener_;  // listener_ and is_diverted_ are set before any write.
  bool is_diverted_ = false;
};

}  // namespace rayenv::agent
