#include "agent/base/orphans.h"

#include <csignal>
#include <functional>

#include "agent/base/process_table.h"

namespace rayenv::agent {
namespace {

constexpr const char* kOwnerVariable = "RAYENV_OWNER";

Process self() { return Process::read(::getpid()).value_or(Process()); }

bool is_orphan(const Process& process) {
  const auto variables = process.variables();
  const auto mark = split(lookup(variables, kOwnerVariable), ',');
  if (mark.size() != 4 || variables.contains("RAY_JOB_ID") || mark[3] != self().pid_namespace() ||
      mark[2] != std::to_string(process.session)) {
    return false;
  }
  const auto owner = Process::read(static_cast<pid_t>(std::strtol(mark[0].c_str(), nullptr, 10)));
  return !owner || std::to_string(owner->start_ticks) != mark[1];
}

}  // namespace

Environ with_owner(Environ variables) {
  static const auto kMark = [] {
    const auto own = self();
    return join({std::to_string(own.pid), std::to_string(own.start_ticks),
                 std::to_string(own.session), own.pid_namespace()},
                ",");
  }();
  variables[kOwnerVariable] = kMark;
  return variables;
}

size_t kill_orphans() {
  constexpr int kMostPasses = 10;  // An orphan may have forked just before it was killed.
  size_t total = 0;
  for (int pass = 0; pass < kMostPasses; ++pass) {
    auto orphans = own_processes();
    std::erase_if(orphans, std::not_fn(is_orphan));
    if (orphans.empty()) break;
    for (const auto& orphan : orphans) orphan.signal(SIGKILL);
    await_end(orphans, std::chrono::milliseconds(100));
    total += orphans.size();
  }
  return total;
}

}  // namespace rayenv::agent
