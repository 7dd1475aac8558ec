// A plugin's shared library, loaded into this process, which is the host or a runner.
#pragma once

#include <memory>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <set>

#include "agent/loader/hook.h"

namespace rayenv::agent {

// A copy of a plugin's table without the function pointers. The strings are not parsed.
struct Description {
  bool operator==(const Description&) const = default;
  bool has(Hook hook) const { return hooks.contains(hook); }

  std::string name;
  std::string version;
  std::string abi;
  std::string fields;
  std::string options;
  std::string field_schemas;
  std::string options_schema;
  int64_t priority = 0;
  std::set<Hook> hooks = {};  // Never includes init.
};

class Library {
 public:
  // Loads the file permanently, and checks its table. No hook runs.
  static Result<std::unique_ptr<Library>> load(const fs::path& file);
  // Returns the symbols that the file exports, without loading the file.
  static Strings exports(const fs::path& file);

  explicit Library(const rayenv_plugin& table);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  // Runs the plugin's shutdown function if its init hook has succeeded.
  ~Library();

  const Description& description() const { return description_; }
  // Runs a hook. Returns RAYENV_OK if the plugin does not have the hook.
  rayenv_code call(Hook hook, const rayenv_call* call);

 private:
  const rayenv_plugin table_;
  Description description_;
  void* instance_ = nullptr;
  bool started_ = false;
};

}  // namespace rayenv::agent
