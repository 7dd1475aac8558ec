// Runs pip with the wheel cache, so that each file is downloaded, built, unpacked and compiled once
// for all envs.
#pragma once

#include "installs/scratch.h"

namespace rayenv::shared {

struct PipRun {
  Strings python;
  Strings args;              // pip's arguments.
  fs::path entry;            // The folder that the install is for.
  std::string build_digest;  // A digest of every input of a source build.
  // The base of relative paths. If unset, pip runs in an empty folder, as under Ray's agent.
  fs::path start_dir = {};
  bool with_env_vars = true;  // If false, pip gets only the node's variables.
};

Status run_pip(const Call& call, const Scratch& scratch, const PipRun& run);

// Returns whether pip ran code of a source package while it used this scratch folder.
bool pip_has_built(const Scratch& scratch);

// Copies the list of wheels that compile_later reads, after packages were copied between entries.
void copy_compile_list(const fs::path& from_entry, const fs::path& to_entry);

// Compiles the modules that pip installed in `packages` after the reply to the raylet, unless they
// are already compiled.
Status compile_later(const Call& call, Strings python, const fs::path& entry,
                     const fs::path& packages);

}  // namespace rayenv::shared
