#include "agent/cli/stop.h"

#include <csignal>

#include "agent/base/installation.h"
#include "agent/base/log.h"
#include "agent/cli/node_parts.h"
#include "agent/cli/table.h"

namespace rayenv::agent {
namespace {

using namespace std::chrono_literals;

constexpr auto kRayletTimeout = 10s;
constexpr auto kAgentTimeout = 31s;  // The agent limits its own shutdown to 30 s.
constexpr auto kTimeout = 3s;
constexpr int kMostPasses = 5;

void end(const std::vector<Process>& processes, std::chrono::milliseconds timeout) {
  for (const auto& process : processes) process.signal(SIGTERM);
  if (await_end(processes, timeout)) return;
  for (const auto& process : processes) process.signal(SIGKILL);
  await_end(processes, kTimeout);
}

// The table leaves out the processes' arguments, since they may hold secrets.
std::string table_of(const std::vector<Process>& processes) {
  Table table({"PID", "PARENT", "NAME"});
  for (const auto& process : processes) {
    auto name = process.name;
    const auto args = process.args();
    for (size_t i = 1; name.starts_with("python") && i < std::min<size_t>(args.size(), 3); ++i) {
      if (args[i].ends_with(".py") || args[i - 1] == "-m") name = fs::path(args[i]).filename();
    }
    table.add({std::to_string(process.pid), std::to_string(process.parent), name});
  }
  return table.text();
}

// Removes Ray's record of the current cluster, so that the next ray.init() does not wait for the
// stopped cluster.
void forget_cluster(const LiveNode& node) {
  const auto file = fs::path(node.session_dir).parent_path() / "ray_current_cluster";
  if (trim(read_file(file).value_or("")) == node.gcs_address) ::unlink(file.c_str());
}

}  // namespace

Result<std::string> stop_node(const NodeSelector& selector, bool dry_run) {
  RAYENV_ASSIGN(node, find_node(selector, Having::kRayletOrGcs));
  NodeParts parts(node);
  const auto listed = parts.refresh();
  const auto what = std::string(node.gcs ? "the head " : "the node ") + short_id(node.node_id) +
                    " of " + node.gcs_address + ", with " + std::to_string(listed.size()) +
                    " processes";
  if (dry_run) return "Would stop " + what + ":\n" + table_of(listed);

  // The process that ran this command may be among the processes to stop.
  for (const int number : {SIGHUP, SIGTERM, SIGPIPE}) std::signal(number, SIG_IGN);
  // The raylet tells GCS that it is leaving, and rayenv's agent then runs its delete hooks.
  if (node.raylet) end({*node.raylet}, kRayletTimeout);
  auto agents = parts.refresh();
  std::erase_if(agents, [](const Process& process) { return process.name != kAgentProgram; });
  await_end(agents, kAgentTimeout);
  end(parts.refresh(), kTimeout);
  for (int pass = 0; pass < kMostPasses; ++pass) {  // A process may have forked meanwhile.
    const auto left = parts.refresh();
    if (left.empty()) break;
    end(left, 0s);
  }
  if (const auto left = parts.refresh(); !left.empty()) {
    return error("these processes outlived SIGKILL:\n" + table_of(left))
        .hint("they may be waiting for a disk or a device");
  }
  if (node.gcs) forget_cluster(node);
  return "Stopped " + what + ".\n";
}

}  // namespace rayenv::agent
