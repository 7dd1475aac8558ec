// A Scope as data that the supervisor keeps.
#pragma once

#include <rayenv/value.hpp>

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

// Unlike JSON text, this form takes strings that are not UTF-8.
std::string pack(const Json& json);
Json unpack(const std::string& bytes);

Json save_steps(const std::vector<PluginSpec>& steps);
Result<std::vector<PluginSpec>> load_steps(const Json& saved, const PluginSet& plugins);

// Leaves out the first `shared_leases`, which another scope holds too.
Json save_scope(const Scope& scope, size_t shared_leases = 0);
// Holds the scope's store entries again.
Result<Scope> load_scope(const Json& saved, const PluginSet& plugins, Store& store);

}  // namespace rayenv::agent
