// pip, with each file downloaded, built, unpacked and compiled once for all envs.
#pragma once

#include "installs/scratch.h"

namespace rayenv::shared {

struct PipRun {
  Strings python;
  Strings args;              // pip's own.
  fs::path entry;            // The folder that the install is for.
  std::string build_digest;  // Equal only where every input of a source build is.
  fs::path start_dir = {};   // Where relative paths start. Empty: in an empty folder, as under Ray.
  bool with_env_vars = true;  // Otherwise pip has only the node's variables.
};

Status run_pip(const Call& call, const Scratch& scratch, const PipRun& run);

// Whether a pip that ran with this scratch folder has run a source package's code.
bool pip_has_built(const Scratch& scratch);

// For an entry that has been given another entry's packages: see compile_later.
void copy_compile_list(const fs::path& from_entry, const fs::path& to_entry);

// Has what pip installed in the folder `packages` compiled after the reply, unless it has been.
Status compile_later(const Call& call, Strings python, const fs::path& entry,
                     const fs::path& packages);

}  // namespace rayenv::shared
