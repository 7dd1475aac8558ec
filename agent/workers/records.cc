#include "agent/workers/records.h"

#include <sys/file.h>

#include <rayenv/value.hpp>

#include "agent/base/folders.h"

namespace rayenv::agent {
namespace {

constexpr int kFormat = 1;

UniqueFd lock_folder(const fs::path& folder, int flags) {
  UniqueFd lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock && ::flock(lock.get(), LOCK_EX | flags) != 0) lock.reset();
  return lock;
}

Status write_record(const fs::path& file, const WorkerRecord& record) {
  Json steps = Json::array();
  for (const auto& [plugin, spec] : record.steps)
    steps.push_back({{"plugin", plugin}, {"spec", spec}});
  return replace_file(file, to_json_text({{"format", kFormat},
                                          {"worker_id", record.inputs.worker_id},
                                          {"job_id", record.inputs.job_id},
                                          {"env_id", record.inputs.env_id},
                                          {"worker_type", record.inputs.worker_type},
                                          {"language", record.inputs.language},
                                          {"steps", steps},
                                          {"facts", record.facts}}));
}

// Returns RAYENV_NOT_FOUND for a damaged file, which is not worth keeping.
Result<WorkerRecord> read_record(const fs::path& file) {
  RAYENV_ASSIGN(text, read_file(file));
  try {
    const auto json = Json::parse(text);
    if (json.at("format") != kFormat) return error("the record's format is from a later rayenv");
    WorkerRecord record;
    json.at("worker_id").get_to(record.inputs.worker_id);
    json.at("job_id").get_to(record.inputs.job_id);
    json.at("env_id").get_to(record.inputs.env_id);
    json.at("worker_type").get_to(record.inputs.worker_type);
    json.at("language").get_to(record.inputs.language);
    json.at("facts").get_to(record.facts);
    for (const auto& step : json.at("steps"))
      record.steps.emplace_back(step.at("plugin"), step.at("spec"));
    return record;
  } catch (const Json::exception&) {
    return Status(RAYENV_NOT_FOUND, "the record is damaged");
  }
}

Status replay(const fs::path& file, const PluginSet& plugins, const std::stop_token& stop) {
  RAYENV_ASSIGN(record, read_record(file));
  record.inputs.stop = stop;
  Scope scope;
  scope.facts = record.facts;
  Status outcome;
  for (auto step = record.steps.end(); step != record.steps.begin();) {
    --step;
    const auto* plugin = plugins.named(step->first);
    record.inputs.spec = step->second;
    const auto status = plugin != nullptr
                            ? plugin->call(Hook::kDeleteForWorker, record.inputs, scope)
                            : error("the plugin " + step->first + " is not loaded");
    if (status.ok()) {
      step = record.steps.erase(step);
    } else {
      outcome = status;
    }
  }
  if (!outcome.ok()) RAYENV_TRY(write_record(file, record));
  return outcome;
}

}  // namespace

Status WorkerRecords::open(const fs::path& root, const std::string& node_id, UniqueFd lock) {
  folder_ = root / node_id;
  lock_ = std::move(lock);
  if (lock_) return {};
  RAYENV_TRY(make_private_folder(root));
  // Keeps another agent's replay_orphans() from removing the new folder before it is locked.
  const auto guard = lock_folder(root, 0);
  RAYENV_TRY(make_private_folder(folder_));
  lock_ = lock_folder(folder_, LOCK_NB);
  if (!lock_) return system_error("cannot lock " + folder_.string());
  return {};
}

void WorkerRecords::close() {
  if (lock_) ::rmdir(folder_.c_str());
  lock_.reset();
}

void WorkerRecords::save(const WorkerRecord& record) const {
  const auto status = write_record(folder_ / (record.inputs.worker_id + ".json"), record);
  if (!status.ok()) log(Level::kWarning, status.message());
}

void WorkerRecords::erase(const std::string& worker_id) const {
  ::unlink((folder_ / (worker_id + ".json")).c_str());
}

void WorkerRecords::replay_orphans(const PluginSet& plugins, const std::stop_token& stop) const {
  const auto root = folder_.parent_path();
  for (const auto& node : list_folder(root)) {
    auto guard = lock_folder(root, 0);
    const auto lock = lock_folder(node, LOCK_NB);
    guard.reset();
    if (!lock) continue;
    for (const auto& file : list_folder(node)) {
      if (stop.stop_requested()) return;
      const auto status = file.extension() == ".json" ? replay(file, plugins, stop) : Status();
      if (status.ok() || status.code() == RAYENV_NOT_FOUND) ::unlink(file.c_str());
      log(status.ok() ? Level::kInfo : Level::kWarning,
          "replaying the deletes in " + file.string() + ": " +
              (status.ok() ? "done" : status.message()));
    }
    ::rmdir(node.c_str());
  }
}

}  // namespace rayenv::agent
