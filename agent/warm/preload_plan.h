// What a template imports after Ray. python/rayenv/_worker/template.py reads it as JSON.
#pragma once

#include <map>
#include <rayenv/text.hpp>

namespace rayenv::agent {

struct PreloadPlan {
  bool is_empty() const { return required.empty() && optional.empty(); }
  Strings modules() const {
    auto all = required;
    append(all, optional);
    return all;
  }
  bool operator==(const PreloadPlan&) const = default;

  Strings required = {};  // The env's own list.
  // The node's list, or learned imports. The template skips each module that is not installed.
  Strings optional = {};
  // For an optional module, the variables that a worker had changed before importing the module.
  std::map<std::string, Strings> changed_variables = {};
  Strings left_out = {};  // No preload may import these modules.
};

}  // namespace rayenv::agent
