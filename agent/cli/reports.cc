#include "agent/cli/reports.h"

#include "agent/base/log.h"
#include "agent/cli/client.h"
#include "agent/cli/table.h"
#include "agent/cli/trial.h"
#include "agent/ray/gcs.h"
#include "agent/server/status_json.h"

namespace rayenv::agent {
namespace {

template <class List>
std::string commas(const List& list) {
  return join({list.begin(), list.end()}, ",");
}

template <class List>
std::string last_jobs(const List& job_ids) {
  constexpr int kMostJobs = 3;
  const int earlier = std::max(job_ids.size() - kMostJobs, 0);
  Strings jobs(job_ids.begin() + earlier, job_ids.end());
  if (earlier > 0) jobs.push_back("+" + std::to_string(earlier));
  return commas(jobs);
}

std::string plugins_table(const v1::ListPluginsReply& reply) {
  Table table({"PRIORITY", "PLUGIN", "VERSION", "ABI", "FIELDS", "RUNS IN", "ORIGIN", "FILE"});
  for (const auto& plugin : reply.plugins()) {
    Strings options;
    for (const auto& option : plugin.options()) {
      const auto value = option.is_set()          ? " = " + option.value()
                         : option.value().empty() ? ""
                                                  : " (default " + option.value() + ")";
      options.push_back("option " + option.name() + value +
                        (option.description().empty() ? "" : ": " + option.description()));
    }
    table.add({std::to_string(plugin.priority()), plugin.name(), plugin.version(), plugin.abi(),
               commas(plugin.fields()), plugin.in_process() ? "agent" : "runner", plugin.origin(),
               plugin.path()},
              options);
  }
  return table.text();
}

std::string environments_table(const v1::ListEnvironmentsReply& reply) {
  Table table({"ENV", "STATE", "REFS", "SETUP", "JOBS", "FIELDS"});
  for (const auto& env : reply.environments()) {
    auto notes = split(env.error(), '\n');
    for (const auto& package : env.slow_imports()) {
      notes.push_back("slow import: " + package.name() + ", " +
                      format_number(package.seconds(), 1) + "s" +
                      (package.left_out().empty() ? "" : "; " + package.left_out()));
    }
    table.add({short_id(env.id()), env.state(), std::to_string(env.references()),
               format_number(env.setup_seconds(), 2) + "s", last_jobs(env.job_ids()),
               commas(env.fields())},
              notes);
  }
  return table.text();
}

std::string workers_table(const v1::ListWorkersReply& reply) {
  Table table({"WORKER", "PID", "TYPE", "START", "JOB", "ENV", "PLUGINS"});
  for (const auto& worker : reply.workers()) {
    Strings facts;
    for (const auto& [name, value] : worker.facts()) facts.push_back(name + ": " + value);
    std::ranges::sort(facts);
    table.add({short_id(worker.id()), std::to_string(worker.pid()), worker.type(),
               worker.warm() ? "warm" : "plain", worker.job_id(), short_id(worker.env_id()),
               commas(worker.plugins())},
              facts);
  }
  return table.text();
}

std::string templates_table(const v1::ListTemplatesReply& reply) {
  Table table({"TEMPLATE", "PID", "STATE", "SIZE", "FORKS", "JOBS", "PRELOADS"});
  for (const auto& tmpl : reply.templates()) {
    table.add({tmpl.id(), std::to_string(tmpl.pid()), tmpl.state(),
               format_size(static_cast<uint64_t>(tmpl.size_bytes())), std::to_string(tmpl.forks()),
               last_jobs(tmpl.job_ids()), commas(tmpl.preloads())},
              split(tmpl.note(), '\n'));
  }
  return table.text();
}

Result<v1::ListPluginsReply> plugins_of_a_new_node() {
  RAYENV_ASSIGN(bytes, run_trial());
  v1::ListPluginsReply reply;
  if (!reply.ParseFromString(bytes)) return error("cannot read the agent's list of plugins");
  return reply;
}

std::string for_shell(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./:").find(static_cast<char>(c)) != std::string::npos;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

}  // namespace

Result<std::string> status_report(const NodeSelector& selector, bool json) {
  RAYENV_ASSIGN(live, find_node(selector));
  Client client(live);
  RAYENV_ASSIGN(node, client.call(&Stub::GetNode));
  RAYENV_ASSIGN(plugins, client.call(&Stub::ListPlugins));
  RAYENV_ASSIGN(envs, client.call(&Stub::ListEnvironments));
  RAYENV_ASSIGN(workers, client.call(&Stub::ListWorkers));
  RAYENV_ASSIGN(templates, client.call(&Stub::ListTemplates));
  if (json) return merged_json({&node, &plugins, &envs, &workers, &templates});
  Strings order;
  for (const auto& plugin : plugins.plugins()) order.push_back(plugin.name());
  return "Node     " + short_id(node.node_id()) + " of " + node.gcs_address() + ", Ray " +
         node.ray_version() + ", rayenv " + node.rayenv_version() + "\nPage     " +
         (node.dashboard_url().empty() ? "off" : node.dashboard_url()) + "\nLogs     " +
         node.log_dir() + "\nPlugins  " + join(order, ", ") + "\n\n" + environments_table(envs) +
         "\n" + templates_table(templates) + "\n" + workers_table(workers);
}

Result<std::string> plugins_report(const NodeSelector& selector, bool json) {
  const auto live = find_node(selector);
  const bool no_node = live.status().code() == RAYENV_NOT_FOUND && selector.address.empty() &&
                       selector.node_id.empty();
  if (!no_node) RAYENV_TRY(live.status());
  RAYENV_ASSIGN(plugins,
                no_node ? plugins_of_a_new_node() : Client(*live).call(&Stub::ListPlugins));
  if (json) return merged_json({&plugins});
  return (no_node ? "No node is running. A node started now would load:\n" : "") +
         plugins_table(plugins);
}

Result<std::string> info_report(const NodeSelector& selector, bool json) {
  RAYENV_ASSIGN(live, find_node(selector, Having::kRaylet));
  RAYENV_ASSIGN(cluster, cluster_of(live));
  Gcs gcs(cluster.gcs_address, cluster.id, cluster.credentials);
  RAYENV_ASSIGN(node, gcs.find_node(live.node_id));
  const OrderedJson values{{"gcs_address", live.gcs_address},
                           {"node_ip_address", node.ip_address},
                           {"node_manager_port", node.port},
                           {"raylet_socket", node.raylet_socket},
                           {"object_store_socket", node.object_store_socket},
                           {"node_id", live.node_id}};
  if (json) return pretty_json(values);
  std::string text;
  for (const auto& [name, value] : values.items()) {
    text += name + "=" + (value.is_string() ? for_shell(value.get<std::string>()) : value.dump()) +
            "\n";
  }
  return text;
}

}  // namespace rayenv::agent
