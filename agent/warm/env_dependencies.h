// The variables on which a template's state may depend.
#pragma once

#include <set>

#include "agent/base/environ.h"

namespace rayenv::agent {

class EnvDependencies {
 public:
  // Starts with what is read where the interposer does not see it: by the loader, libc, Python and
  // Ray's core.
  EnvDependencies();

  // "NAME", or "PREFIX*".
  void add(const std::string& pattern);
  void add(const EnvDependencies& other);
  bool has(std::string_view name) const;

 private:
  std::set<std::string, std::less<>> names_;
  std::set<std::string> prefixes_;
};

// The names that only one of them has, or that have different values.
Strings differences(const Environ& one, const Environ& other);

}  // namespace rayenv::agent
