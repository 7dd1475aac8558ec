#include "agent/base/log.h"

#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <limits>
#include <map>

namespace rayenv::agent {
namespace {

using Sink = std::shared_ptr<spdlog::sinks::sink>;

Sink with_ray_pattern(Sink sink) {
  sink->set_pattern("%Y-%m-%d %H:%M:%S,%e\t%l %n -- %v");
  return sink;
}

struct Logs {
  LogSettings settings{.folder = {}, .filename = {}, .level = Level::kWarning};
  Sink agent = with_ray_pattern(std::make_shared<spdlog::sinks::stderr_sink_mt>());
  std::mutex mutex;  // Guards files.
  // Each file has only one sink, so that only one writer rotates the file.
  std::map<fs::path, std::weak_ptr<spdlog::sinks::sink>> files;
};

Logs& logs() {
  static Logs instance;
  return instance;
}

Result<Sink> open_file(const std::string& name) {
  auto& all = logs();
  const auto path = (all.settings.folder / name).lexically_normal();
  std::unique_lock lock(all.mutex);
  std::erase_if(all.files, [](const auto& file) { return file.second.expired(); });
  if (auto open = all.files[path].lock()) return open;
  lock.unlock();  // A job chooses the path, and its file system may stall.
  std::error_code ignored;
  if (fs::is_fifo(path, ignored)) return error(path.string() + " is a pipe, not a file");
  try {
    const bool rotate = all.settings.rotate_bytes > 0 && all.settings.backup_count > 0;
    auto sink = with_ray_pattern(std::make_shared<spdlog::sinks::rotating_file_sink_mt>(
        path, rotate ? all.settings.rotate_bytes : std::numeric_limits<size_t>::max(),
        all.settings.backup_count));
    lock.lock();
    if (auto open = all.files[path].lock()) return open;
    all.files[path] = sink;
    return sink;
  } catch (const spdlog::spdlog_ex& problem) {
    return error(problem.what());
  }
}

void emit(const std::vector<Sink>& sinks, const std::string& name, Level level,
          std::string_view message) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  const spdlog::details::log_msg record(name, kLevels.at(static_cast<size_t>(level)), message);
  for (const auto& sink : sinks) {
    try {
      sink->log(record);
      sink->flush();
    } catch (const spdlog::spdlog_ex&) {
      // A full disk must not fail the work that is being logged, and the error cannot be logged.
    }
  }
}

}  // namespace

Status start_logging(LogSettings settings) {
  logs().settings = std::move(settings);
  if (logs().settings.filename.empty()) return {};
  RAYENV_ASSIGN(sink, open_file(logs().settings.filename));
  logs().agent = sink;
  return {};
}

void log(Level level, std::string_view message) {
  if (level >= logs().settings.level) emit({logs().agent}, "rayenv", level, message);
}

JobLog::JobLog(const std::string& env_id)
    : name_(env_id.empty() ? "rayenv" : "[" + short_id(env_id) + "] rayenv") {}

Status JobLog::add_job(const std::string& job_id, const Strings& extra_files) {
  if (logs().settings.filename.empty()) return {};
  if (extra_files.size() > 64) return error("config.log_files has more than the limit of 64 files");
  for (const auto& name : extra_files) {
    if (name.empty()) continue;
    const auto sink = open_file(name);
    if (!sink.ok()) return sink.status().context("config.log_files");
    add({*sink});
  }
  const std::lock_guard lock(mutex_);
  if (!job_id.empty()) unopened_.insert(std::string(kSetupLogPrefix) + job_id + ".log");
  return {};
}

void JobLog::include(const JobLog& other) {
  std::unique_lock theirs(other.mutex_);
  const auto sinks = other.sinks_;
  auto names = other.unopened_;
  theirs.unlock();
  add(sinks);
  const std::lock_guard lock(mutex_);
  unopened_.merge(names);
}

void JobLog::divert(Listener listener) {
  listener_ = std::move(listener);
  is_diverted_ = true;
}

void JobLog::copy_to(Listener listener) { listener_ = std::move(listener); }

void JobLog::write(Level level, std::string_view message) const {
  if (listener_) listener_(level, message);
  if (is_diverted_) return;
  const auto targets = open_all();
  const auto least = logs().settings.level;
  if (level < (targets.empty() ? least : std::min(least, Level::kInfo))) return;
  emit(targets.empty() ? Sinks{logs().agent} : targets, name_, level, message);
}

void JobLog::add(const Sinks& sinks) const {
  const std::lock_guard lock(mutex_);
  for (const auto& sink : sinks) {
    if (std::find(sinks_.begin(), sinks_.end(), sink) == sinks_.end()) sinks_.push_back(sink);
  }
}

JobLog::Sinks JobLog::open_all() const {
  std::unique_lock lock(mutex_);
  const auto names = unopened_;
  lock.unlock();
  for (const auto& name : names) {
    const auto sink = open_file(name);
    sink.ok() ? add({*sink}) : log(Level::kWarning, sink.status().message());
  }
  lock.lock();
  for (const auto& name : names) unopened_.erase(name);
  return sinks_;
}

}  // namespace rayenv::agent
