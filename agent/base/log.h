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
  std::string filename;  // Of the agent's log. Empty: all logs go to stderr.
  size_t rotate_bytes = 0;
  size_t backup_count = 0;
  Level level = Level::kInfo;  // Setup logs keep their info lines at any level.
};

// Call once, before any thread starts. Until then warnings and errors go to stderr.
Status start_logging(LogSettings settings);

// Writes to the agent's log.
void log(Level level, std::string_view message);

// Followed by the job's id and ".log". A message there starts with TIME\tLEVEL [ENV] rayenv --.
inline constexpr std::string_view kSetupLogPrefix = "runtime_env_setup-";

// Writes to the setup logs of the jobs that were added, or to the agent's log if there are none.
// A file is open only while some JobLog uses it.
class JobLog {
 public:
  using Listener = std::function<void(Level, std::string_view)>;

  // The env's id marks each message, for `rayenv logs`.
  explicit JobLog(const std::string& env_id = "");

  // `extra_files` are relative to the log folder, as in Ray's config.log_files. The job's own file
  // is opened by the first write, since most requests write nothing.
  Status add_job(const std::string& job_id, const Strings& extra_files = {});
  // Also writes where `other` does. Unlike the other methods, it touches no file.
  void include(const JobLog& other);
  // Gives each message to a function instead, which any thread may call.
  void divert(Listener listener);
  // The same, as well.
  void copy_to(Listener listener);
  void write(Level level, std::string_view message) const;

 private:
  using Sinks = std::vector<std::shared_ptr<spdlog::sinks::sink>>;

  void add(const Sinks& sinks) const;
  Sinks open_all() const;

  mutable std::mutex mutex_;  // Guards these two.
  mutable Sinks sinks_;
  mutable std::set<std::string> unopened_;
  const std::string name_;
  Listener listener_;  // These two are set before any write.
  bool is_diverted_ = false;
};

}  // namespace rayenv::agent
