// Which processes belong to one `ray start`.
#pragma once

#include <map>

#include "agent/cli/discovery.h"

namespace rayenv::agent {

class NodeParts {
 public:
  explicit NodeParts(const LiveNode& node);

  // Those that are alive now, by pid. One that was found earlier is remembered, since its parent's
  // end hides where it came from.
  std::vector<Process> refresh();

 private:
  void add_head_services(const LiveNode& node, const std::vector<Process>& all);
  void add_log_monitors(const LiveNode& node, const std::vector<Process>& all);
  bool is_marked(const Process& process) const;

  const std::optional<Process> raylet_;
  std::map<pid_t, Process> known_;
};

}  // namespace rayenv::agent
