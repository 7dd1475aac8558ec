// The run of the agent that loads everything as a start would, and serves nothing.
#pragma once

#include <rayenv/result.hpp>
#include <rayenv/text.hpp>

namespace rayenv::agent {

// What it wrote to --check-output, or why a start would fail.
Result<std::string> run_trial(const Strings& flags = {});

}  // namespace rayenv::agent
