// Installs a uv project as a layer (layer.h) on dependencies in the store.
#pragma once

#include "keys/install_key.h"
#include "uv_command.h"

namespace rayenv::uv_run {

class UvProject {
 public:
  UvProject(const Call& call, const UvCommand& command, fs::path folder,
            shared::Variables variables);

  // Returns false if the project or its settings need one complete virtualenv.
  bool can_use_layer(const fs::path& layer) const;
  // Makes or updates the layer, and returns its base.
  Result<fs::path> install(const fs::path& layer) const;

  // Returns a uv command whose project environment is `virtualenv`.
  Command in(const fs::path& virtualenv, Strings args) const;

 private:
  Result<std::string> build_inputs() const;
  Result<std::string> dependencies_key(const fs::path& layer) const;
  Result<fs::path> dependencies(const std::string& key, uint32_t flags) const;

  const Call& call_;
  const UvCommand& command_;
  const fs::path folder_;
  const shared::Variables variables_;
  std::string pyproject_;
  std::string settings_;  // The options, and uv's variables and settings files.
};

}  // namespace rayenv::uv_run
