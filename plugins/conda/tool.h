// Finds and runs the node's conda, mamba or micromamba.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::conda {

class Tool {
 public:
  static Result<Tool> find(const Call& call);

  const fs::path& program() const { return program_; }

  // Returns a command prefix that activates the conda env `env`, given by name or by prefix.
  Strings activator(const std::string& env) const;
  // Fails unless the conda env can be activated and has a Python.
  Status check_env(const Call& call, const std::string& env) const;
  // Each of `variables` has the form NAME=VALUE.
  Status create_env(const Call& call, const fs::path& file, const fs::path& prefix,
                    Strings variables) const;

 private:
  explicit Tool(fs::path program) : program_(std::move(program)) {}

  bool is_conda() const { return program_.filename() == "conda"; }

  fs::path program_;
};

}  // namespace rayenv::conda
