#include "agent/cli/discovery.h"

#include <sys/stat.h>

#include <map>

#include "agent/base/folders.h"
#include "agent/base/installation.h"
#include "agent/launch/wire.h"

namespace rayenv::agent {
namespace {

std::string flag_value(const Strings& args, const std::string& prefix) {
  for (const auto& arg : args) {
    if (arg.starts_with(prefix)) return arg.substr(prefix.size());
  }
  return "";
}

std::map<std::string, LiveNode> live_nodes() {
  std::map<std::string, LiveNode> nodes;
  for (const auto& process : list_folder("/proc")) {
    struct stat info {};
    if (::stat(process.c_str(), &info) != 0 || info.st_uid != ::geteuid()) continue;
    if (trim(read_file(process / "comm").value_or("")) != kAgentProgram) continue;
    const auto args = split(read_file(process / "cmdline").value_or(""), '\0');
    const LiveNode node{flag_value(args, "--node-id="), flag_value(args, "--gcs-address="),
                        fs::path(flag_value(args, "--socket-dir=")) / kGrpcSocket};
    // An agent closes this socket first when its node stops.
    if (connect_to(node.grpc_socket.parent_path() / kLaunchSocket).ok()) nodes[node.node_id] = node;
  }
  return nodes;
}

bool has_address(const LiveNode& node, const std::string& address) {
  if (address.empty() || address == "auto" || address == node.gcs_address) return true;
  // Ray itself reads these names as this machine's address.
  const auto colon = address.rfind(':');
  return colon != std::string::npos && node.gcs_address.ends_with(address.substr(colon)) &&
         contains({"localhost", "127.0.0.1", "[::1]"}, address.substr(0, colon));
}

std::string choices(const std::vector<LiveNode>& nodes) {
  std::string text;
  for (const auto& node : nodes) {
    text += "\n  --address " + node.gcs_address + " --node-id " + node.node_id.substr(0, 12);
  }
  return text;
}

}  // namespace

Result<LiveNode> find_node(const NodeSelector& selector) {
  std::vector<LiveNode> all;
  std::vector<LiveNode> matches;
  for (const auto& [id, node] : live_nodes()) {
    all.push_back(node);
    if (id.starts_with(selector.node_id) && has_address(node, selector.address))
      matches.push_back(node);
  }
  if (matches.size() == 1) return matches.front();
  if (!matches.empty()) return error("several nodes run here; choose one:" + choices(matches));
  if (!all.empty())
    return Status(RAYENV_NOT_FOUND, "no node matches; these run here:" + choices(all));
  return Status(RAYENV_NOT_FOUND, "you have no Ray node with rayenv on this machine")
      .hint("start one with `rayenv start --head`");
}

}  // namespace rayenv::agent
