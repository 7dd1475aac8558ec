#include "agent/cli/trial.h"

#include <sys/mman.h>

#include "agent/base/installation.h"
#include "agent/base/process.h"
#include "agent/base/tasks.h"
#include "agent/cli/python.h"

namespace rayenv::agent {

constexpr auto kTrialPatience = std::chrono::seconds(120);

Result<std::string> run_trial(const Strings& flags) {
  // Not stdout, where a plugin may print.
  const UniqueFd file(::memfd_create("trial", MFD_CLOEXEC));
  const auto path = "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file.get());
  Strings command{installation_root() / "bin" / kAgentProgram, "--check", "--check-output=" + path,
                  "--python=" + own_python(), "--installed-plugins=" + installed_plugins()};
  append(command, flags);
  const std::stop_source late;
  const std::jthread timer([&](const std::stop_token& over) {
    if (sleep_for(kTrialPatience, over)) late.request_stop();
  });
  const auto status =
      run_process({command, node_environ(), {}}, late.get_token(), [](std::string_view) {});
  if (late.stop_requested()) return error("the plugins did not answer within 120 s");
  if (status.ok()) return read_file(path);
  constexpr std::string_view kOwnWords = "\nrayenv: ";
  const auto own = status.message().rfind(kOwnWords);
  return own == std::string::npos ? status : error(status.message().substr(own + kOwnWords.size()));
}

}  // namespace rayenv::agent
