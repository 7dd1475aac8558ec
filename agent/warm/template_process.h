// One template as a process: a Python that has imported Ray, and forks when it is told to.
#pragma once

#include "agent/base/process.h"
#include "agent/warm/fork_spec.h"
#include "agent/warm/sources.h"

namespace rayenv::agent {

struct TemplateSetup {
  fs::path socket;
  std::string entry_script;
  Streams streams;  // Those that the raylet gives a worker.
};

class TemplateProcess {
 public:
  Status start(const std::string& id, const ForkSpec& fork_spec, const TemplateSetup& setup);
  // The template has loaded from `sources`, and waits for orders on the connection.
  void on_loaded(UniqueFd connection, std::span<const std::string> sources);

  void order_fork();
  // Null until the template has loaded.
  std::shared_ptr<const TemplateSources> sources() const { return sources_; }
  uint64_t resident_bytes() const;

  // One that has forked frees its memory and stays to reap its workers. Any other is killed.
  void dismiss();
  // Workers have left the template's group, so neither of these harms one.
  void kill() const;
  void reap();

  bool is_running() const { return pid_ != 0; }
  const UniqueFd& pidfd() const { return pidfd_; }

 private:
  pid_t pid_ = 0;
  UniqueFd pidfd_;
  UniqueFd tie_;  // While it loads, it dies if this closes.
  UniqueFd orders_;
  bool has_forked_ = false;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  std::shared_ptr<const TemplateSources> sources_;
};

}  // namespace rayenv::agent
