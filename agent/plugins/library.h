#pragma once

#include <rayenv/files.hpp>

namespace rayenv::agent {

// Loads a shared library, never to be unloaded, and calls its rayenv_plugin_entry.
Result<const rayenv_plugin*> load_plugin_table(const fs::path& file);

}  // namespace rayenv::agent
