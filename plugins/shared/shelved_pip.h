// pip, with each file downloaded, built, unpacked and compiled once for all envs.
#pragma once

#include <rayenv/call.hpp>

namespace rayenv::shared {

// Gives the arguments that go between a Python and pip's own. They work for as long as `scratch`,
// in the store entry `entry`, is there.
Result<Strings> shelved_pip(const Call& call, const fs::path& entry, const fs::path& scratch,
                            const std::string& build_digest);

// Has what that installed in the folder `packages` compiled after the reply, unless it has been.
Status compile_later(const Call& call, Strings python, const fs::path& entry,
                     const fs::path& packages);

}  // namespace rayenv::shared
