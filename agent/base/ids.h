// The forms in which ids are shown and compared.
#pragma once

#include <string>

namespace rayenv::agent {

// Returns the id of a node, an env or a worker as logs, tables and notices show it.
inline std::string short_id(const std::string& id) { return id.substr(0, 12); }

// An env may be set up more than once, and its later setups have ids that end in "-N". Returns the
// env's id, which all of its setups share.
inline std::string without_setup_number(const std::string& id) {
  return id.substr(0, id.find('-'));
}

}  // namespace rayenv::agent
