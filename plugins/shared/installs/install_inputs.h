// The inputs of an install that are known only once the installer has run: whether it resolved
// anything that is not pinned, whether it built a source package, and which local files it took.
#pragma once

#include "installs/scratch.h"
#include "keys/install_key.h"

namespace rayenv::shared {

// What describe_install.py found, and the inputs that the install depends on. The report is saved
// in the install's store entry.
struct InstallReport {
  int format = 1;
  std::string packages_dir;       // site-packages, relative to the install's root.
  Strings records;                // The .dist-info folders that the installer wrote.
  Strings file_prefixes;          // Name prefixes of the candidate files in local repositories.
  bool lines_are_pinned = false;  // Every requirement for this Python is pinned.
  bool all_are_pinned = false;    // Every installed package is pinned, dependencies too.
  bool has_builds = false;        // A package was built from source.
  Strings projects;               // Local paths of the source trees that were built.
  Strings editables;              // Local paths of editable packages.
  Strings files;                  // Local paths of wheels and source archives.

  // If true, the entry has no interpreter, and its packages must be copied into a virtualenv.
  bool has_only_packages = false;
  std::string node_files = {};  // See node_files_stamp.
  Variables inputs = {};        // Maps each input's name to its hash at install time.
};

// How an installer's entries are arranged.
struct InstallLayout {
  fs::path python;         // The interpreter, relative to the entry.
  Strings tools;           // Packages that rayenv added. They and their dependencies need no pins.
  bool only_pips = false;  // Leaves out the packages that pip did not install.
};

// Reports on the installed packages, apart from those in the scratch folder's records.json, if any.
Result<InstallReport> describe_install(const Call& call, const Scratch& scratch,
                                       const InstallRequest& request, const fs::path& entry,
                                       const InstallLayout& layout);
Status write_report(const fs::path& entry, const InstallReport& report);
Result<InstallReport> read_report(const fs::path& entry);

inline constexpr const char* kClusterInput = "cluster";

// Returns a name that is unique to this cluster. The call also tells the host that the env will not
// outlast this cluster.
Result<std::string> cluster_name(const Call& call);

// Computes the current values of an install's inputs.
class InstallInputs {
 public:
  InstallInputs(const Call& call, const InstallRequest& request)
      : call_(call),
        request_(request),
        env_vars_(call.runtime_env().value("env_vars", Json::object())) {}

  // Returns the inputs of an install with this report. An install from `rayenv prepare` keeps its
  // versions and builds, and does not depend on the node's other variables.
  Result<Variables> of(const InstallReport& report, bool is_prepared) const;
  // Returns `inputs` with each value replaced by the hash of its current value.
  Result<Variables> current_values(Variables inputs) const;
  // Returns a hash of every variable that a source build gets.
  Result<std::string> all_variables() const;

 private:
  Result<std::string> value_of(const std::string& name) const;
  Result<std::string> node_variables() const;
  std::string working_dir() const;
  std::string with_placeholder(const std::string& path) const;

  const Call& call_;
  const InstallRequest& request_;
  const Json env_vars_;
};

}  // namespace rayenv::shared
