// The data that the dashboard serves. Neither function waits for a plugin or a disk.
#pragma once

#include "agent/server/status.h"

namespace rayenv::agent {

// Returns JSON that only page/page.js reads, so the format may change with any release.
std::string page_data(const NodeStatus& status, Store& store);

std::string metrics_text(const NodeStatus& status, Store& store);

}  // namespace rayenv::agent
