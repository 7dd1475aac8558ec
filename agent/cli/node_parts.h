// Finds the processes that belong to one `ray start`.
#pragma once

#include <map>

#include "agent/cli/discovery.h"

namespace rayenv::agent {

class NodeParts {
 public:
  explicit NodeParts(const LiveNode& node);

  // Returns the node's live processes, sorted by pid. A process that an earlier call found is
  // remembered, since it cannot be traced to the node once its parent has exited.
  std::vector<Process> refresh();

 private:
  void add_head_services(const LiveNode& node, const std::vector<Process>& all);
  void add_log_monitors(const LiveNode& node, const std::vector<Process>& all);
  bool descends_from_raylet(const Process& process) const;

  const std::optional<Process> raylet_;
  std::map<pid_t, Process> known_;
};

}  // namespace rayenv::agent
