// Serializes a Scope, so that the supervisor can keep it for the next host.
#pragma once

#include <rayenv/value.hpp>

#include "agent/plugins/plugin_set.h"

namespace rayenv::agent {

// These use MessagePack, which unlike JSON text accepts strings that are not UTF-8.
std::string pack(const Json& json);
Json unpack(const std::string& bytes);

Json save_steps(const std::vector<PluginSpec>& steps);
Result<std::vector<PluginSpec>> load_steps(const Json& saved, const PluginSet& plugins);

// Omits the first `shared_leases` leases, which another scope also holds.
Json save_scope(const Scope& scope, size_t shared_leases = 0);
// Also reacquires the scope's store entries and projects.
Result<Scope> load_scope(const Json& saved, const PluginSet& plugins, Store& store);

}  // namespace rayenv::agent
