#include "agent/cli/info.h"

#include <rayenv/value.hpp>

#include "agent/ray/gcs.h"

namespace rayenv::agent {
namespace {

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

Result<std::string> info_report(const NodeSelector& selector, bool json) {
  RAYENV_ASSIGN(live, find_node(selector, Having::kRaylet));
  RAYENV_ASSIGN(cluster, cluster_of(live));
  Gcs gcs(cluster.gcs_address, cluster.id, cluster.credentials);
  RAYENV_ASSIGN(node, gcs.find_node(live.node_id));
  const nlohmann::ordered_json values{{"gcs_address", live.gcs_address},
                                      {"node_ip_address", node.ip_address},
                                      {"node_manager_port", node.port},
                                      {"raylet_socket", node.raylet_socket},
                                      {"object_store_socket", node.object_store_socket},
                                      {"node_id", live.node_id}};
  if (json) return values.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  std::string text;
  for (const auto& [name, value] : values.items()) {
    text += name + "=" + (value.is_string() ? for_shell(value.get<std::string>()) : value.dump()) +
            "\n";
  }
  return text;
}

}  // namespace rayenv::agent
