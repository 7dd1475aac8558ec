#include "agent/dashboard/views.h"

#include <cmath>
#include <rayenv/value.hpp>

#include "agent/observe/incidents.h"
#include "agent/observe/metrics.h"

namespace rayenv::agent {
namespace {

using Sizes = std::map<fs::path, uint64_t>;

uint64_t total_of(const Sizes& sizes) {
  uint64_t total = 0;
  for (const auto& [path, bytes] : sizes) total += bytes;
  return total;
}

Json view(const Usage& usage) {
  auto samples = Json::array();
  for (const auto& [time, cpus, memory_bytes] : usage.samples()) {
    samples.push_back({std::round(time * 10) / 10,
                       cpus ? Json(std::round(*cpus * 1000) / 1000) : Json(), memory_bytes});
  }
  return {{"samples", samples},
          {"cpu_limit", usage.cpu_limit()},
          {"memory_limit", usage.memory_limit_bytes()}};
}

Json view(const std::unique_ptr<Plugin>& plugin) {
  return {{"name", plugin->name()},
          {"version", plugin->version()},
          {"priority", plugin->priority()},
          {"fields", plugin->fields()},
          {"in_process", plugin->in_process()}};
}

Json view(const EnvInfo& env, const Sizes& sizes, const NodeStatus& status) {
  auto imports = Json::array();
  for (const auto& [name, seconds, left_out] :
       status.imports.slow_packages(env_key_of(env.spec.text))) {
    imports.push_back({{"name", name}, {"seconds", seconds}, {"left_out", left_out}});
  }
  auto steps = Json::array();
  for (const auto& step : env.trace->steps()) {
    steps.push_back({{"plugin", step.plugin}, {"seconds", in_seconds(step.time)}});
  }
  Sizes own;
  for (const auto& path : env.stored) {
    if (sizes.contains(path)) own[path] = sizes.at(path);
  }
  return {{"id", env.spec.id},   {"state", env.state},      {"fields", env.spec.own_fields()},
          {"jobs", env.job_ids}, {"size", total_of(own)},   {"seconds", in_seconds(env.setup_time)},
          {"steps", steps},      {"slow_imports", imports}, {"output", env.trace->output()}};
}

Json view(const WorkerInfo& worker) {
  const auto& start = worker.start;
  return {{"id", worker.id},
          {"pid", worker.pid},
          {"job", worker.job_id},
          {"env", worker.env_id},
          {"type", worker.type},
          {"warm", worker.warm},
          {"start_seconds", start.time ? Json(in_seconds(*start.time)) : Json()},
          {"hooks_seconds", in_seconds(start.in_hooks)},
          {"template_seconds", in_seconds(start.for_template)},
          {"why_plain", start.why_plain},
          {"usage", view(worker.usage)}};
}

Json view(const TemplateInfo& tmpl) {
  return {{"id", tmpl.id},           {"pid", tmpl.pid},
          {"state", tmpl.state},     {"preloads", tmpl.preloads},
          {"size", tmpl.size_bytes}, {"forks", tmpl.forks},
          {"jobs", tmpl.job_ids},    {"note", tmpl.note}};
}

Json view(const Incident& incident) {
  return {{"kind", incident.kind},   {"text", incident.text},        {"env", incident.env_id},
          {"job", incident.job_id},  {"worker", incident.worker_id}, {"time", incident.time},
          {"count", incident.count}, {"usage", view(incident.usage)}};
}

template <class Items, class... More>
Json views(const Items& items, const More&... more) {
  auto list = Json::array();
  for (const auto& item : items) list.push_back(view(item, more...));
  return list;
}

}  // namespace

std::string page_data(const NodeStatus& status, Store& store) {
  const auto sizes = store.measured_sizes();
  return to_json_text({{"node", status.node.node_id},
                       {"cluster", status.node.gcs_address},
                       {"ray", status.node.ray_version},
                       {"rayenv", RAYENV_VERSION},
                       {"time", unix_time()},
                       {"store_size", total_of(sizes)},
                       {"store_limit", store.limit_bytes()},
                       {"plugins", views(status.plugins.in_order())},
                       {"envs", views(status.references.list_envs(), sizes, status)},
                       {"templates", views(status.templates.list())},
                       {"templates_limit", status.templates.max_memory_bytes()},
                       {"workers", views(status.workers.last_seen())},
                       {"incidents", views(recent_incidents())}});
}

std::string metrics_text(const NodeStatus& status, Store& store) {
  metrics::Levels levels{.workers = status.workers.last_seen().size(),
                         .store_bytes = total_of(store.measured_sizes()),
                         .store_limit_bytes = store.limit_bytes()};
  for (const auto& env : status.envs.list()) {
    if (levels.envs.contains(env.state)) ++levels.envs[env.state];
  }
  return metrics::text(levels);
}

}  // namespace rayenv::agent
