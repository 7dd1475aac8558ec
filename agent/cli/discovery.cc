#include "agent/cli/discovery.h"

#include <netdb.h>

#include <map>

#include "agent/base/installation.h"
#include "agent/base/log.h"
#include "agent/ipc/socket.h"
#include "agent/ray/gcs.h"

namespace rayenv::agent {
namespace {

void add_process(const Process& process, std::map<std::string, LiveNode>& nodes) {
  const bool is_raylet = process.name == "raylet";
  const auto args = process.args();
  const auto flag = [&](const std::string& name) {  // The raylet spells most flags with '_'.
    auto other = name;
    std::ranges::replace(other, '-', '_');
    return flag_value(args, "--" + name + "=") +
           (other == name ? "" : flag_value(args, "--" + other + "="));
  };
  auto& node = nodes[flag("node-id")];
  node.node_id = flag("node-id");
  node.ip_address = flag("node-ip-address");
  node.session_dir = flag("session-dir");
  if (process.name == "gcs_server") {
    node.gcs = process;
    if (node.gcs_address.empty())
      node.gcs_address = with_port(node.ip_address, flag("gcs-server-port"));
    return;
  }
  node.gcs_address = flag("gcs-address");
  // Just after a fork, the raylet's child looks like the raylet, so prefer the parent.
  if (is_raylet && (!node.raylet || node.raylet->parent == process.pid)) node.raylet = process;
  const fs::path sockets = flag("socket-dir");
  // The launch socket is the first socket that an agent closes when its node stops.
  if (!is_raylet && connect_to(sockets / kLaunchSocket).ok())
    node.grpc_socket = sockets / kGrpcSocket;
}

std::map<std::string, LiveNode> live_nodes() {
  std::map<std::string, LiveNode> nodes;
  // Root also sees the nodes in containers, whose addresses and pids are not valid out here. So
  // skip Ray's processes in other pid namespaces. Only an agent's socket may still be usable.
  const auto here = Process::read(::getpid()).value_or(Process()).pid_namespace();
  for (const auto& process : own_processes()) {
    const bool is_rays = process.name == "raylet" || process.name == "gcs_server";
    if (process.name == kAgentProgram || (is_rays && process.pid_namespace() == here)) {
      add_process(process, nodes);
    }
  }
  return nodes;
}

// Returns the numeric addresses of the HOST in HOST:PORT.
Strings resolve(const std::string& address) {
  auto host = address.substr(0, address.rfind(':'));
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return {};
  Strings numbers;
  for (const auto* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                  NI_NUMERICHOST);
    numbers.emplace_back(text.data());
  }
  ::freeaddrinfo(found);
  return numbers;
}

bool has_address(const LiveNode& node, const std::string& address) {
  if (address.empty() || address == "auto" || address == node.gcs_address) return true;
  const auto colon = address.rfind(':');
  if (colon == std::string::npos || !node.gcs_address.ends_with(address.substr(colon)))
    return false;
  // Ray treats a loopback address as this machine's address.
  const auto places = [&](const std::string& text) {
    auto numbers = resolve(text);
    for (auto& number : numbers) {
      if (number.starts_with("127.") || number == "::1") number = node.ip_address;
    }
    return numbers;
  };
  const auto own = places(node.gcs_address);
  return std::ranges::any_of(places(address), [&](const auto& one) { return contains(own, one); });
}

bool has_part(const LiveNode& node, Having part) {
  if (part == Having::kAgent) return !node.grpc_socket.empty();
  return node.raylet || (part == Having::kRayletOrGcs && node.gcs);
}

std::string choices(const std::vector<LiveNode>& nodes) {
  std::string text;
  for (const auto& node : nodes) {
    text += "\n  --address " + node.gcs_address + " --node-id " + short_id(node.node_id);
  }
  return text;
}

bool is_selected(const LiveNode& node, const NodeSelector& selector) {
  return node.node_id.starts_with(to_lower(selector.node_id)) &&
         has_address(node, selector.address);
}

// Like Ray's own clients, the command sends no token to a cluster that has token auth off. The
// default of RAY_AUTH_MODE differs between versions of Ray, so without that variable GCS is asked.
Result<Credentials> credentials_for(const std::string& gcs_address, const Environ& variables) {
  RAYENV_ASSIGN(without_token, Credentials::load(variables, false));
  const auto mode = to_lower(lookup(variables, "RAY_AUTH_MODE"));
  const bool needs_token =
      mode.empty() ? Gcs(gcs_address, "", without_token).refuses_caller() : mode != "disabled";
  return Credentials::load(variables, needs_token);
}

}  // namespace

Result<Cluster> cluster_of(const LiveNode& node) {
  const auto raylet = node.raylet.value_or(Process());
  auto variables = raylet.variables();
  for (const char* name :
       {"RAY_AUTH_TOKEN_PATH", "RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY"}) {
    if (auto& path = variables[name]; !path.empty()) path = raylet.folder() / "cwd" / path;
  }
  RAYENV_ASSIGN(credentials, credentials_for(node.gcs_address, variables));
  return Cluster{node.gcs_address, flag_value(raylet.args(), "--cluster-id="), credentials};
}

Result<Cluster> find_cluster(const NodeSelector& selector) {
  std::map<std::string, LiveNode> by_session;
  for (const auto& [id, node] : live_nodes()) {
    if (node.raylet && is_selected(node, selector))
      by_session[fs::path(node.session_dir).filename()] = node;
  }
  if (by_session.size() == 1) return cluster_of(by_session.begin()->second);
  if (by_session.empty() && selector.node_id.empty() &&
      selector.address.find(':') != std::string::npos) {
    RAYENV_ASSIGN(credentials, credentials_for(selector.address, node_environ()));
    return Cluster{selector.address, "", credentials};
  }
  RAYENV_ASSIGN(node, find_node(selector, Having::kRaylet));
  return cluster_of(node);
}

Result<LiveNode> find_node(const NodeSelector& selector, Having part) {
  std::vector<LiveNode> all;
  std::vector<LiveNode> matches;
  for (const auto& [id, node] : live_nodes()) {
    if (id.empty() || !has_part(node, part)) continue;
    all.push_back(node);
    if (is_selected(node, selector)) matches.push_back(node);
  }
  if (matches.size() == 1) return matches.front();
  if (!matches.empty()) return error("several nodes run here; choose one:" + choices(matches));
  if (!all.empty())
    return Status(RAYENV_NOT_FOUND, "no node matches; these run here:" + choices(all));
  if (part != Having::kAgent)
    return Status(RAYENV_NOT_FOUND, "you have no Ray node on this machine");
  return Status(RAYENV_NOT_FOUND, "you have no Ray node with rayenv on this machine")
      .hint("start one with `rayenv start --head`");
}

}  // namespace rayenv::agent
