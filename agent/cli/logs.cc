#include "agent/cli/logs.h"

#include <csignal>

#include "agent/base/tasks.h"
#include "agent/cli/client.h"
#include "agent/cli/setup_logs.h"
#include "agent/cli/table.h"

namespace rayenv::agent {
namespace {

constexpr auto kLookEvery = std::chrono::milliseconds(200);
// This time-out is longer than the usual pause before a failed setup is retried.
constexpr auto kRetryTimeout = std::chrono::seconds(2);

bool has_env_in_state(const v1::ListEnvironmentsReply& reply, const std::string& id,
                      const char* state) {
  return std::ranges::any_of(reply.environments(), [&](const v1::Environment& env) {
    return env.state() == state &&
           (env.id().starts_with(id) || std::ranges::count(env.job_ids(), id) > 0);
  });
}

Status print(const Strings& messages) {
  std::string text;
  for (const auto& message : messages) {
    for (auto& line : split(message, '\n')) {
      std::ranges::replace(line, '\t', ' ');
      text += printable(line) + "\n";
    }
  }
  return write_all(STDOUT_FILENO, text) ? Status() : system_error("cannot write the log");
}

}  // namespace

Status print_logs(const NodeSelector& selector, const std::string& id, bool follow) {
  std::signal(SIGPIPE, SIG_DFL);
  RAYENV_ASSIGN(live, find_node(selector));
  Client client(live);
  RAYENV_ASSIGN(node, client.call(&Stub::GetNode));
  SetupLogs logs(node.log_dir(), id);
  bool has_any = false;
  for (Clock::time_point last_building;; std::this_thread::sleep_for(kLookEvery)) {
    // List the envs before reading the files, so that the last lines of a finished setup are read.
    const auto envs = client.call(&Stub::ListEnvironments);
    const auto messages = logs.read();
    RAYENV_TRY(print(messages));
    has_any = has_any || !messages.empty();
    if (!envs.ok()) {  // The node may still be running while its host is replaced.
      if (!find_node({"", live.node_id}).ok()) break;
    } else if (has_env_in_state(*envs, id, "building")) {
      last_building = Clock::now();
    } else if (!follow && (!has_env_in_state(*envs, id, "failed") ||
                           Clock::now() - last_building > kRetryTimeout)) {
      break;
    }
  }
  if (has_any || follow || id.empty()) return {};
  return error("this node has logged no setup for a job or an env '" + printable(id) + "'")
      .hint("`rayenv status` lists the ids of jobs and envs, and --follow waits for a setup");
}

}  // namespace rayenv::agent
