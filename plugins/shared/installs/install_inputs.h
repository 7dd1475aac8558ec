// The inputs of an install that are known only once the installer has run: whether it resolved
// anything that is not pinned, whether it built a source package, and which local files it took.
#pragma once

#include "installs/scratch.h"
#include "keys/install_key.h"

namespace rayenv::shared {

// What describe_install.py found, and then what the install depends on. It is kept in the entry.
struct InstallReport {
  int format = 1;
  std::string packages_dir;  // site-packages, from the environment's root.
  Strings records;           // The .dist-info folders that the installer wrote.
  Strings file_prefixes;     // Of the files in a local repository that it could have chosen from.
  bool lines_are_pinned = false;  // All that the lines ask for, on this Python.
  bool all_are_pinned = false;    // Their dependencies too.
  bool has_builds = false;
  Strings projects;  // These three are local paths.
  Strings editables;
  Strings files;

  bool has_only_packages = false;  // No worker can run in it: its packages go onto a virtualenv.
  std::string node_files = {};     // See node_files_stamp.
  Variables inputs = {};           // Each input's name, with a hash of its value at the install.
};

struct DescribeRequest {
  Strings python;  // The environment's own.
  Strings tools;   // Packages that rayenv added, which need no pins. Nor does what they require.
  bool only_pips = false;  // Leaves out the packages that pip did not install.
};

// The packages that scratch's records.json lists, if there is one, are left out.
Result<InstallReport> describe_install(const Call& call, const Scratch& scratch,
                                       const InstallRequest& request,
                                       const DescribeRequest& describe);
Status write_report(const fs::path& entry, const InstallReport& report);
Result<InstallReport> read_report(const fs::path& entry);

inline constexpr const char* kClusterInput = "cluster";

// A text that no other cluster has. Asking for it tells the host that the env will not outlast
// this cluster.
Result<std::string> cluster_name(const Call& call);

// Gives the inputs' present values.
class InstallInputs {
 public:
  InstallInputs(const Call& call, const InstallRequest& request)
      : call_(call),
        request_(request),
        env_vars_(call.runtime_env().value("env_vars", Json::object())) {}

  // Those that an install with this report has. What `rayenv prepare` installs keeps the versions
  // and builds that it got, and does not depend on the node's other variables.
  Result<Variables> of(const InstallReport& report, bool is_prepared) const;
  // The inputs of the same names.
  Result<Variables> like(Variables inputs) const;
  // A hash of every variable that a source build gets.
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
