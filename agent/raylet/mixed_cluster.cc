#include "agent/raylet/mixed_cluster.h"

#include <atomic>
#include <random>
#include <rayenv/value.hpp>

#include "agent/base/digest.h"
#include "agent/config/ray_variables.h"
#include "agent/ray/submitted_jobs.h"
#include "agent/server/status_route.h"

namespace rayenv::agent {
namespace {

constexpr const char* kSavedJobs = "mixed cluster/";
constexpr int kMostFailedProbes = 3;
constexpr size_t kProbesAtOnce = 8;
// A driver subscribes to its notices just after GCS lists its job, and misses any sent before.
constexpr std::chrono::milliseconds kTimeToSubscribe{500};
// Every node may be polling GCS, so each node polls less often in a larger cluster.
constexpr std::chrono::milliseconds kPausePerNode{250};
constexpr std::chrono::milliseconds kShortestPause{2'000};
constexpr std::chrono::milliseconds kLongestPause{120'000};

// Returns the prefix of the keys in GCS's key-value store that record the job's sent notices.
std::string notice_keys(const std::string& job_id) { return "mixed_cluster/" + job_id + "/"; }

std::string describe_ignored(const Strings& fields, const Strings& nodes) {
  return "this job uses the runtime_env " + std::string(fields.size() == 1 ? "field" : "fields") +
         " '" + join(fields, "', '") +
         "', which Ray's own agent ignores. These nodes run that agent: " + join(nodes, "; ") +
         "\nhint: start those nodes with rayenv, or keep the job off them with a label selector or "
         "a custom resource";
}

}  // namespace

MixedCluster::MixedCluster(Gcs& gcs, std::string node_id, const PluginSet& plugins,
                           Strings ray_fields, Tasks& tasks, SupervisorLink& supervisor)
    : gcs_(gcs),
      node_id_(std::move(node_id)),
      plugins_(plugins),
      ray_fields_(std::move(ray_fields)),
      tasks_(tasks),
      supervisor_(supervisor) {}

void MixedCluster::resume(SavedState& saved_state) {
  for (const auto& [job_id, kept] : saved_state.take(kSavedJobs)) {
    add_job(job_id, Json::parse(kept.value).get<Fields>());
  }
}

void MixedCluster::note_request(const std::string& job_id, const EnvSpec& env) {
  if (!raw_id(job_id, kJobDigits).ok()) return;
  if (const auto fields = ignored_by_ray(env); !fields.empty()) add_job(job_id, fields);
}

MixedCluster::Fields MixedCluster::ignored_by_ray(const EnvSpec& env) const {
  if (std::ranges::all_of(env.fields, [&](const auto& f) { return contains(ray_fields_, f); })) {
    return {};
  }
  const auto json = Json::parse(env.text);
  const Value top(json, "");
  Fields ignored;
  for (const auto& plugin : plugins_.in_order()) {
    // Ray's agent also loads RAY_RUNTIME_ENV_PLUGINS, but reads only top-level fields.
    const bool is_also_rays = plugin->config().source == kRaysList;
    for (const auto& field : plugin->fields()) {
      if (contains(ray_fields_, field)) continue;
      if (top[field].present() && !is_also_rays) ignored.insert(field);
      if (top["plugins"][field].present()) ignored.insert("plugins." + field);
    }
  }
  for (const auto& field : env.fields) {
    if (!contains(ray_fields_, field) && !plugins_.switched_off(field).empty())
      ignored.insert(field);
  }
  // Without preloads, this field changes nothing but the speed of a start.
  for (const auto& warm : {top[kWarmField], top["plugins"][kWarmField]}) {
    if (!warm["preload"].json().empty()) ignored.insert(warm.path());
  }
  return ignored;
}

void MixedCluster::add_job(const std::string& job_id, const Fields& fields) {
  const std::lock_guard lock(mutex_);
  auto& known = jobs_[job_id];
  if (std::ranges::includes(known, fields)) return;
  known.insert(fields.begin(), fields.end());
  supervisor_.save(kSavedJobs + job_id, to_json_text(known));
  has_new_fields_ = true;
  changed_.notify_all();
  if (!std::exchange(watching_, true)) tasks_.post([this] { watch(); });
}

void MixedCluster::watch() {
  const auto stop = stop_.get_token();
  std::unique_lock lock(mutex_);
  while (!jobs_.empty() && !stop.stop_requested()) {
    has_new_fields_ = false;
    const auto jobs = jobs_;
    lock.unlock();
    const auto node_count = static_cast<int64_t>(check(jobs));
    const auto pause = std::clamp(kPausePerNode * node_count, kShortestPause, kLongestPause);
    lock.lock();
    changed_.wait_for(lock, stop, pause, [this] { return has_new_fields_ || jobs_.empty(); });
  }
  watching_ = false;
}

size_t MixedCluster::check(const std::map<std::string, Fields>& jobs) {
  auto live_jobs = jobs;
  std::erase_if(live_jobs, [this](const auto& item) {
    const auto job = stop_.stop_requested() ? error("stopping") : await_job(gcs_, item.first);
    if (job.ok() && job->is_dead) forget(item.first);
    return !job.ok() || job->is_dead;
  });
  if (live_jobs.empty()) return 0;
  const auto nodes = gcs_.live_nodes().value_or({});
  const auto others = find_other_nodes(nodes);
  if (!others.empty() && sleep_for(kTimeToSubscribe, stop_.get_token())) {
    for (const auto& [job_id, fields] : live_jobs) tell(job_id, fields, others);
  }
  return nodes.size();
}

Strings MixedCluster::find_other_nodes(const std::vector<NodeAddresses>& nodes) {
  if (nodes.empty()) return {};
  std::map<std::string, Peer> live;
  std::vector<const NodeAddresses*> unknown;
  for (const auto& node : nodes) {
    auto& peer = live[node.node_id] = peers_[node.node_id];
    if (node.node_id == node_id_) peer.runs_rayenv = true;
    if (!peer.runs_rayenv && peer.failed_probes < kMostFailedProbes) unknown.push_back(&node);
  }
  peers_ = std::move(live);

  // Without the shuffle, all nodes would probe the same agent at the same moment.
  std::ranges::shuffle(unknown, std::mt19937(std::random_device()()));
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads;
  while (threads.size() < std::min(unknown.size(), kProbesAtOnce)) {
    threads.emplace_back([&] {
      for (size_t i = next++; i < unknown.size() && !stop_.stop_requested(); i = next++) {
        auto& peer = peers_.at(unknown[i]->node_id);
        const auto answer = runs_rayenv(*unknown[i]);
        if (answer.ok()) peer.runs_rayenv = *answer;
        if (!answer.ok()) ++peer.failed_probes;
      }
    });
  }
  threads.clear();

  Strings others;
  for (const auto& node : nodes) {
    const auto& peer = peers_.at(node.node_id);
    const auto name = short_id(node.node_id) + " (" + node.ip_address + ")";
    if (peer.runs_rayenv == false) others.push_back(name);
    if (peer.failed_probes >= kMostFailedProbes) {
      others.push_back("perhaps " + name + ", whose agent does not answer");
    }
  }
  std::ranges::sort(others);
  return others;
}

void MixedCluster::tell(const std::string& job_id, const Fields& fields, const Strings& nodes) {
  struct Notice {
    Strings fields;
    Strings keys;
  };
  auto& told = told_[job_id];
  std::map<Strings, Notice> notices;  // Keyed by the nodes that the notice names.
  for (const auto& field : fields) {
    auto untold = nodes;
    std::erase_if(untold, [&](const auto& node) { return !told[field].insert(node).second; });
    if (untold.empty()) continue;
    // Every rayenv node that sees the field has the same notice. Only the first node sends it.
    const auto key = notice_keys(job_id) + digest(field + " " + join(untold, " "));
    if (!gcs_.add_key(key).value_or(true)) continue;
    notices[untold].fields.push_back(field);
    notices[untold].keys.push_back(key);
  }
  for (const auto& [untold, notice] : notices) {
    const auto text = describe_ignored(notice.fields, untold);
    log(Level::kWarning, "job " + job_id + ": " + text);
    if (gcs_.tell_driver(job_id, "rayenv: " + text).ok()) continue;
    // The next check tries again.
    for (const auto& key : notice.keys) (void)gcs_.remove_keys(key);
    for (const auto& field : notice.fields) told.erase(field);
  }
}

void MixedCluster::forget(const std::string& job_id) {
  if (told_.erase(job_id) > 0) (void)gcs_.remove_keys(notice_keys(job_id));
  const std::lock_guard lock(mutex_);
  jobs_.erase(job_id);
  supervisor_.drop(kSavedJobs + job_id);
}

}  // namespace rayenv::agent
