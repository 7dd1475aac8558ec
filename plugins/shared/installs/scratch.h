// The temp folders of one install. They are where Ray's agent puts them, outside the store, so that
// no settings file above the store affects an installer and so that build paths are short.
#pragma once

#include <memory>
#include <rayenv/call.hpp>

namespace rayenv::shared {

class Scratch {
 public:
  static Result<std::unique_ptr<Scratch>> make(const Call& call);

  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // A folder in Ray's session folder, for files that are passed to a command.
  const fs::path& root() const { return root_; }
  // An empty folder, so that no module in the current folder can shadow an installer's modules.
  fs::path cwd() const { return root_ / "exec_cwd"; }
  // A folder in the job's TMPDIR. Installers build there, so a cancelled install leaves nothing.
  const fs::path& temp() const { return temp_; }
  // Returns the path of a script from plugins/shared/scripts. The scripts import each other.
  fs::path script(const std::string& name) const { return root_ / "scripts" / name; }

  // Returns a command that runs with the job's variables, where the env's workers will run.
  Command command(Strings args) const;
  // Returns a command that runs a script without the job's variables.
  Command script_command(Strings python, const std::string& name, const Strings& args) const;

 private:
  fs::path root_;
  fs::path temp_;
};

}  // namespace rayenv::shared
