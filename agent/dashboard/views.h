// What the dashboard shows. Neither waits for a plugin or a disk.
#pragma once

#include "agent/server/status.h"

namespace rayenv::agent {

// JSON for page/page.js alone, so it may change with any release.
std::string page_data(const NodeStatus& status, Store& store);

std::string metrics_text(const NodeStatus& status, Store& store);

}  // namespace rayenv::agent
