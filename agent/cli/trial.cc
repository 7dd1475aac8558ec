#include "agent/cli/trial.h"

#include <sys/mman.h>

#include "agent/base/installation.h"
#include "agent/base/process.h"
#include "agent/base/tasks.h"
#include "agent/cli/python.h"

namespace rayenv::agent {

constexpr auto kTrialTimeout = std::chrono::seconds(120);

Result<std::string> run_trial(const Strings& flags) {
  // The result goes to an in-memory file, because a plugin may print to stdout.
  const UniqueFd file(::memfd_create("trial", MFD_CLOEXEC));
  const auto path = "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file.get());
  Strings command{installation_root() / "bin" / kAgentProgram, "--check", "--check-output=" + path,
                  "--python=" + own_python(), "--installed-plugins=" + installed_plugins()};
  append(command, flags);
  const std::stop_source late;
  const std::jthread timer([&](const std::stop_token& over) {
    if (sleep_for(kTrialTimeout, over)) late.request_stop();
  });
  std::optional<Strings> agent_error;  // The agent's error follows any output of the plugins.
  const auto take = [&](std::string_view line) {
    constexpr std::string_view kMark = "rayenv: ";
    if (line.starts_with(kMark)) {
      agent_error = Strings{std::string(line.substr(kMark.size()))};
    } else if (agent_error) {
      agent_error->emplace_back(line);
    }
  };
  const auto status = run_process({command, node_environ(), {}}, late.get_token(), take);
  if (late.stop_requested()) return error("the plugins did not answer within 120 s");
  if (status.ok()) return read_file(path);
  return agent_error ? error(join(*agent_error, "\n")) : status;
}

}  // namespace rayenv::agent
