// Plays the node for one plugin, which runs in a runner.
#pragma once

#include <atomic>

#include "agent/plugins/plugin.h"

namespace rayenv::agent {

class Harness {
 public:
  // One env with one worker.
  struct Life {
    CallInputs inputs;
    Scope env;
    Scope worker;
    bool created = false;
    bool has_worker = false;
    std::shared_ptr<void> process = {};  // Letting go of it kills it.
  };

  // In every worker id that it makes.
  static constexpr std::string_view kWorkerMark = "checkworker";

  // All that it makes goes in `folder`.
  explicit Harness(const fs::path& folder);
  ~Harness();

  Status load(const fs::path& file, const std::string& options);
  Plugin& plugin() { return *plugin_; }
  void use_spec(std::string spec) { spec_ = std::move(spec); }

  Life new_life();
  // A hook gets a minute, or with `cancelled` no time at all.
  Status call(Hook hook, Life& life, bool cancelled = false);
  // Runs the hooks from `first` to the last before the deletes, in a node's order.
  Status start(Life& life, std::optional<Hook> cancelled = {}, Hook first = Hook::kValidate,
               Hook last = Hook::kInspectWorker);
  // Runs the deletes that are due.
  Status end(Life& life);

 private:
  Tasks tasks_;
  Gcs gcs_;
  Store store_;
  IdleWork idle_work_{store_, tasks_};
  Services services_;
  std::unique_ptr<Plugin> plugin_;
  std::string spec_;
  std::atomic<int> lives_ = 0;
};

// What a node calls from an env's first hook to its worker's running, in order.
inline constexpr std::array kStartHooks{
    Hook::kValidate, Hook::kCreate,       Hook::kCreateForWorker, Hook::kWrapWorker,
    Hook::kEnclose,  Hook::kAttachWorker, Hook::kUpdateForWorker, Hook::kInspectWorker};

}  // namespace rayenv::agent
