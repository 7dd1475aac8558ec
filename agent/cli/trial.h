// The trial run: the agent loads everything as it would at a node's start, but serves no requests.
#pragma once

#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

// Returns what the agent wrote to --check-output, or the error that would stop a node's start.
Result<std::string> run_trial(const Strings& flags = {});

}  // namespace rayenv::agent
