// A template's process: a Python interpreter that has imported Ray, and forks on request.
#pragma once

#include "agent/base/process.h"
#include "agent/warm/fork_spec.h"
#include "agent/warm/sources.h"

namespace rayenv::agent {

struct TemplateSetup {
  fs::path socket;
  std::string entry_script;
  Streams streams;  // The streams that the raylet gives a worker.
};

class TemplateProcess {
 public:
  Status start(const std::string& id, const ForkSpec& fork_spec, const TemplateSetup& setup);
  // Records that the template has loaded from `sources`, and takes fork requests on `connection`.
  void on_loaded(UniqueFd connection, std::span<const std::string> sources);

  void order_fork();
  // Returns null until the template has loaded.
  std::shared_ptr<const TemplateSources> sources() const { return sources_; }
  uint64_t resident_bytes() const;

  // A template that has forked frees its memory and stays to reap its workers. Any other template
  // is killed.
  void dismiss();
  // Workers have left the template's process group, so killing that group harms no worker.
  void reap();

  bool is_running() const { return pid_ != 0; }
  pid_t pid() const { return pid_; }
  const UniqueFd& pidfd() const { return pidfd_; }

 private:
  pid_t pid_ = 0;
  UniqueFd pidfd_;
  UniqueFd stdin_socket_;  // A template that is still loading exits when this closes.
  UniqueFd orders_;
  bool has_forked_ = false;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  std::shared_ptr<const TemplateSources> sources_;
};

}  // namespace rayenv::agent
