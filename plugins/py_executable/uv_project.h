// Installs a uv project as a layer (layer.h) on dependencies in the store.
#pragma once

#include "keys/install_key.h"
#include "uv_command.h"

namespace rayenv::uv_run {

struct Installed {
  std::string python;  // The interpreter that the layer links to.
  std::string dependencies_key;
  fs::path base = {};
};

class UvProject {
 public:
  UvProject(const Call& call, const UvCommand& command, fs::path folder,
            shared::Variables variables);

  // Returns false if the project or its settings need one complete virtualenv.
  bool can_use_layer(const fs::path& layer) const;
  // Makes or updates the layer.
  Result<Installed> install(const fs::path& layer) const;

  // Returns a hash of all that decides the result of install(), apart from the local packages. It
  // is empty if there is no lock.
  std::string inputs_key() const;
  // Does what install() has done for an equal inputs_key(), with no search for a Python and no
  // export of the lock.
  Result<fs::path> install_again(const fs::path& layer, const Installed& earlier) const;

  // Returns a uv command whose project environment is `virtualenv`.
  Command in(const fs::path& virtualenv, Strings args) const;

 private:
  Status sync_local_packages(const fs::path& layer) const;
  Result<fs::path> add_dependencies(const fs::path& layer, const std::string& key) const;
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
