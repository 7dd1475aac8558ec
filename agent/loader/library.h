// A plugin's file, loaded into this process: the agent's, or a runner's.
#pragma once

#include <memory>
#include <rayenv/files.hpp>
#include <rayenv/text.hpp>
#include <set>

#include "agent/loader/hook.h"

namespace rayenv::agent {

// A plugin's table without its pointers. The texts are as the plugin wrote them.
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
  std::set<Hook> hooks = {};  // Without init.
};

class Library {
 public:
  // Loads the file, for good, and checks its table. No hook runs.
  static Result<std::unique_ptr<Library>> load(const fs::path& file);
  // The names that the file exports. It is not loaded.
  static Strings exports(const fs::path& file);

  explicit Library(const rayenv_plugin& table);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  // Runs shutdown, if init has succeeded.
  ~Library();

  const Description& description() const { return description_; }
  // A hook that the plugin lacks succeeds.
  rayenv_code call(Hook hook, const rayenv_call* call);

 private:
  const rayenv_plugin table_;
  Description description_;
  void* instance_ = nullptr;
  bool started_ = false;
};

}  // namespace rayenv::agent
