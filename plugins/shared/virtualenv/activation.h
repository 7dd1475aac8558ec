// Makes workers start as if a virtualenv's `activate` script had run, without starting a shell.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::shared {

Status activate(const Call& call, const fs::path& virtualenv);

}  // namespace rayenv::shared
