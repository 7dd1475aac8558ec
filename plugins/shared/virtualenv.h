// A virtualenv in the store, on top of the packages of the env's Python.
#pragma once

#include <functional>
#include <rayenv/call.hpp>

namespace rayenv::shared {

// The interpreter that earlier plugins chose, such as an image's, or else the node's.
Result<Strings> python_so_far(const Call& call);
// The same, for installing with.
Result<Strings> base_python(const Call& call);

// One that is being filled.
class Virtualenv {
 public:
  Virtualenv(const Call& call, const fs::path& entry)
      : call_(call), root_(entry / "virtualenv"), scratch_(entry / "scratch") {}

  const fs::path& root() const { return root_; }
  fs::path python() const { return root_ / "bin/python"; }
  // Commands run in this folder, where no module can shadow an installer. Builds leave their files
  // there too, so a cancelled one leaves nothing elsewhere.
  const fs::path& scratch() const { return scratch_; }

  // With the job's variables, where its workers will run.
  Command command(Strings args) const;
  Status pip(const Strings& args) const;
  Result<fs::path> write_requirements(const Strings& lines) const;

 private:
  const Call& call_;
  fs::path root_;
  fs::path scratch_;
};

// Has the workers run in the virtualenv for these `inputs` of install_key, which `install` fills if
// it is new.
Status use_virtualenv(const Call& call, const Strings& inputs,
                      const std::function<Status(const Virtualenv&)>& install);

}  // namespace rayenv::shared
