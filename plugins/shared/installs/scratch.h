// The passing folders of one install. They are where Ray's agent has them, and not in the store, so
// that no settings file above the store steers an installer and a build's paths are short.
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

  // In Ray's session folder, for files that are passed to a command.
  const fs::path& root() const { return root_; }
  // Empty, so that no module there can shadow an installer's.
  fs::path cwd() const { return root_ / "exec_cwd"; }
  // In the job's TMPDIR. Installers build there, so a cancelled install leaves nothing.
  const fs::path& temp() const { return temp_; }
  // One of the Python files of plugins/shared. They import each other.
  fs::path script(const std::string& name) const { return root_ / "scripts" / name; }

  // With the job's variables, where its workers will run.
  Command command(Strings args) const;
  // One of the scripts, which no variable of the job's steers.
  Command script_command(Strings python, const std::string& name, const Strings& args) const;

 private:
  fs::path root_;
  fs::path temp_;
};

}  // namespace rayenv::shared
