// What each env's workers have spent their starts importing, and which preloads have proved unsafe.
#pragma once

#include <mutex>
#include <rayenv/files.hpp>
#include <set>

#include "agent/launch/messages.h"
#include "agent/warm/preload_plan.h"

namespace rayenv::agent {

// Returns the key of an env's history. The key covers the env's fields, apart from URIs and the
// values of env_vars, so that it survives an edit of the job's code and a sweep over a variable.
std::string env_key_of(const std::string& env_json);

struct SlowPackage {
  std::string name;
  double seconds = 0;
  std::string left_out;  // Why one of the package's modules is not preloaded, or empty.
};

// A history is saved once optional_preloads() has been called for its key. It expires two weeks
// after it began, so that it follows changes to the env's code. docs/store.md has the format.
class ImportHistory {
 public:
  explicit ImportHistory(fs::path folder) : folder_(std::move(folder)) {}

  // Both return whether the history has changed.
  bool add(const SlowImport& import);
  bool leave_out(const std::string& env_key, const std::string& module, const std::string& cause);

  // Returns a plan with `listed` and, if `is_auto`, the slow imports, less what is left out.
  PreloadPlan optional_preloads(const std::string& env_key, const Strings& listed, bool is_auto);
  // Returns the time that the env's workers have needed to import these modules.
  double seconds_of(const std::string& env_key, const Strings& modules);
  // Returns each module that is left out, with the cause.
  std::map<std::string, std::string> left_out(const std::string& env_key);
  std::vector<SlowPackage> slow_packages(const std::string& env_key);

  void remove_expired_files() const;

 private:
  struct Import {
    std::string module;
    double seconds = 0;
    std::set<std::string> changed_variables;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Import, module, seconds, changed_variables)
  };

  struct Record {
    int format = 1;
    double began = 0;             // In Unix time.
    std::vector<Import> imports;  // In the order in which workers have made them.
    std::map<std::string, std::string> left_out;
    bool is_saved = false;
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Record, format, began, imports, left_out)
  };

  // These need mutex_.
  Record& record_of(const std::string& env_key);
  void save(const std::string& env_key, const Record& record) const;

  static std::optional<Record> read(const fs::path& file);
  static std::vector<SlowPackage> slow_packages_in(const Record& record);

  const fs::path folder_;
  std::mutex mutex_;  // Guards records_.
  std::map<std::string, Record> records_;
};

// Returns whether `module` is `package` or is inside it.
bool is_within(const std::string& module, const std::string& package);

}  // namespace rayenv::agent
