#include "agent/cli/cluster.h"

#include <atomic>

#include "agent/base/log.h"
#include "agent/base/tasks.h"
#include "agent/cli/table.h"
#include "agent/server/status_route.h"

namespace rayenv::agent {
namespace {

constexpr size_t kMaxNodesAskedAtOnce = 64;

OrderedJson ask(const NodeAddresses& node, const Credentials& credentials) {
  OrderedJson answer{{"node_id", node.node_id},
                     {"node_ip_address", node.ip_address},
                     {"hostname", node.hostname},
                     {"agent", "unknown"},
                     {"error", ""}};
  const auto is_rayenv = runs_rayenv(node);
  if (is_rayenv.ok() && !*is_rayenv) {
    answer["agent"] = "ray";
    return answer;
  }
  const auto text = is_rayenv.ok() ? fetch_status(node, credentials) : is_rayenv.status();
  const auto status = OrderedJson::parse(text.value_or(""), nullptr, false);
  if (status.contains("rayenv_version")) {
    answer["agent"] = "rayenv";
    answer.update(status);
  } else {
    answer["error"] = text.ok() ? "the agent's answer is not a status" : text.status().message();
  }
  return answer;
}

std::string count_of(const OrderedJson& envs, const char* state) {
  return std::to_string(std::count_if(envs.begin(), envs.end(),
                                      [&](const auto& env) { return env["state"] == state; }));
}

std::string table_of(const std::vector<OrderedJson>& nodes) {
  const Strings header{"NODE",     "ADDRESS", "HOST",    "AGENT", "READY",
                       "BUILDING", "FAILED",  "WORKERS", "PAGE"};
  Table table(header);
  Strings without;
  for (const auto& node : nodes) {
    Strings cells{short_id(node["node_id"]), node["node_ip_address"], node["hostname"]};
    if (node["agent"] == "rayenv") {
      const auto& envs = node["environments"];
      append(cells, {"rayenv " + node["rayenv_version"].get<std::string>(), count_of(envs, "ready"),
                     count_of(envs, "building"), count_of(envs, "failed"),
                     std::to_string(node["workers"].size()), node["dashboard_url"]});
    } else {
      cells.emplace_back(node["agent"] == "ray" ? "Ray's" : "unknown");
    }
    cells.resize(header.size());
    if (node["agent"] == "ray") without.push_back(printable(cells[0] + " (" + cells[1] + ")"));
    table.add(cells, split(node["error"].get<std::string>(), '\n'));
  }
  if (without.empty()) return table.text();
  return table.text() +
         "\nLimits are not enforced on the nodes that run without rayenv: " + join(without, ", ") +
         "\nhint: start them with `rayenv start`, or with RAYENV=1\n";
}

}  // namespace

Result<CheckReport> cluster_report(const NodeSelector& selector, bool json) {
  RAYENV_ASSIGN(cluster, find_cluster(selector));
  RAYENV_ASSIGN(nodes, Gcs(cluster.gcs_address, cluster.id, cluster.credentials).live_nodes());
  std::ranges::sort(nodes, {},
                    [](const auto& node) { return std::tie(node.ip_address, node.node_id); });
  std::vector<OrderedJson> answers(nodes.size());
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads;
  while (threads.size() < std::min(nodes.size(), kMaxNodesAskedAtOnce)) {
    threads.emplace_back([&] {
      for (size_t i = next++; i < nodes.size(); i = next++)
        answers[i] = ask(nodes[i], cluster.credentials);
    });
  }
  threads.clear();
  const OrderedJson all{{"gcs_address", cluster.gcs_address}, {"nodes", answers}};
  return CheckReport{
      json ? pretty_json(all) : table_of(answers),
      std::ranges::none_of(answers, [](const auto& node) { return node["agent"] == "unknown"; })};
}

}  // namespace rayenv::agent
