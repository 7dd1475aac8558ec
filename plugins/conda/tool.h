// The node's conda, mamba or micromamba.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::conda {

class Tool {
 public:
  static Result<Tool> find(const Call& call);

  const fs::path& program() const { return program_; }

  // Goes in front of a command, which then runs with that env (a name or a prefix) activated.
  Strings activator(const std::string& env) const;
  // Fails unless the env can be activated.
  Status check_env(const Call& call, const std::string& env) const;
  // `variables` are NAME=VALUE.
  Status create_env(const Call& call, const fs::path& file, const fs::path& prefix,
                    Strings variables) const;

 private:
  explicit Tool(fs::path program) : program_(std::move(program)) {}

  bool is_conda() const { return program_.filename() == "conda"; }

  fs::path program_;
};

}  // namespace rayenv::conda
