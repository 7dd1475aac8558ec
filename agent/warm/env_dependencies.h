// The variables on which a template's state may depend.
#pragma once

#include <set>

#include "agent/base/environ.h"

namespace rayenv::agent {

// A fork can replace these two variables, so they count only if its template reports them. The
// second also stands for the current folder. See python/rayenv/_worker/job_change.py.
inline constexpr const char* kJobVariable = "RAY_JOB_ID";
inline constexpr const char* kProjectsVariable = "PYTHONPATH";

class EnvDependencies {
 public:
  // Starts with the variables that the loader, libc, Python and Ray's core read where the
  // interposer cannot see the reads.
  EnvDependencies();

  // `pattern` is "NAME" or "PREFIX*".
  void add(const std::string& pattern);
  void add(const EnvDependencies& other);
  bool has(std::string_view name) const;

 private:
  std::set<std::string, std::less<>> names_;
  std::set<std::string> prefixes_;
};

// Returns the names of the variables that differ, or that only one side has.
Strings differences(const Environ& one, const Environ& other);

}  // namespace rayenv::agent
