// A virtualenv in the store, on top of the packages of the env's Python.
#pragma once

#include <functional>

#include "install_key.h"

namespace rayenv::shared {

// One that is being filled.
class Virtualenv {
 public:
  Virtualenv(const Call& call, const fs::path& entry, std::string build_digest)
      : call_(call),
        root_(entry / "virtualenv"),
        scratch_(entry / "scratch"),
        build_digest_(std::move(build_digest)) {}

  const fs::path& root() const { return root_; }
  fs::path python() const { return root_ / "bin/python"; }
  fs::path packages() const;
  // Commands run in this folder, where no module can shadow an installer. Builds leave their files
  // there too, so a cancelled one leaves nothing elsewhere.
  const fs::path& scratch() const { return scratch_; }
  // See InstallKey.
  const std::string& build_digest() const { return build_digest_; }

  // With the job's variables, where its workers will run.
  Command command(Strings args) const;
  Status pip(const Strings& args) const;
  Result<fs::path> write_requirements(const Strings& lines) const;

 private:
  const Call& call_;
  fs::path root_;
  fs::path scratch_;
  std::string build_digest_;
};

struct Install {
  Strings requirements;
  Strings options;
  std::function<void(InstallKey&)> add_to_key;  // Whatever else decides the result.
  std::function<Status(const Virtualenv&)> run;
};

// Has the workers run in the virtualenv for this install, which is run if there is none.
Status use_virtualenv(const Call& call, const Install& install);

}  // namespace rayenv::shared
