// Builds a complete virtualenv in the store, like the virtualenv of Ray's agent for pip and uv.
#pragma once

#include "installs/installs.h"

namespace rayenv::shared {

// A virtualenv that an installer is filling.
struct Virtualenv {
  fs::path python() const { return entry / "virtualenv/bin/python"; }
  Status pip(const Strings& args) const;
  Result<fs::path> write_requirements(Strings lines) const;

  const Call& call;
  const Scratch& scratch;
  fs::path entry;
  std::string build_digest;  // See BuildInstall.
  fs::path start_dir;        // See InstallRequest.
  bool has_builds = false;   // An installer other than pip sets this if it built a source package.
};

// What the pip or uv field asks for.
struct InstallerSpec {
  Strings packages;
  Strings options;
  std::string version = {};  // The installer's own version, as a specifier such as "==24.0".
  bool check = false;        // Checks the installed packages' dependencies.
};

struct Installer {
  std::string name;  // The name of the runtime_env field, and of the installer's package.
  InstallerSpec spec;
  std::function<Status(Virtualenv&)> run;
  bool starts_with_pip = false;  // `run` calls Virtualenv::pip before it does anything else.
  // A settings file besides pip's, relative to /etc and to each XDG config folder.
  fs::path settings_file = {};
};

// Makes the env's workers run in the installer's virtualenv, and builds it if none is stored.
Status use_virtualenv(const Call& call, const Installer& installer);

}  // namespace rayenv::shared
